apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: accounts
  namespace: db
spec:
  patroni:
    cluster: accounts
    # If Patroni's REST API needs TLS or a password. Crunchy's own Secrets are found without it.
    # secret: accounts-patroni
