apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: orders
  namespace: db
spec:
  patroni:
    cluster: orders
    # If Patroni's REST API needs TLS or a password. Crunchy's own Secrets are found without it.
    # secret: orders-patroni
