# The shipped base, with its server stopped: most tests run their own, under its service account.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../deploy/kubernetes
replicas:
  - name: swe-pool
    count: 0
# This cluster has only IPv4, and kube-router 1 enforces nothing once a policy names IPv6.
patches:
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: swe-pool-public-ipv6}
