apiVersion: v1
kind: ServiceAccount
metadata:
  name: swe-pool
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: swe-pool
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list, watch]
  # A WebSocket opens with GET. Newer API servers ask for create as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # To refuse the networks `none` and `public` where their policy is missing, or another opens it.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: swe-pool
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: swe-pool
subjects:
  - kind: ServiceAccount
    name: swe-pool
