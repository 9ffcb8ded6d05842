apiVersion: v1
kind: Namespace
metadata:
  name: swe-pool
  labels:
    # Whoever may create pods could otherwise create a privileged one.
    # It also forbids `--cap-add SYS_ADMIN`: docs/kubernetes.md has the patch for browser tasks.
    pod-security.kubernetes.io/enforce: baseline
