apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: etcd
spec:
  hook:
    matchLabels: {app: etcd}
    strategies: [Maintenance, Rebuild]
    secret: etcd-hook
    # The example's sidecar has no TLS. Only its NetworkPolicy protects the password.
    allowPlaintextPassword: true
  # A member whose node is gone stays Pending until its claim is deleted.
  deleteClaims: true
