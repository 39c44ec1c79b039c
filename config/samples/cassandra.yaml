apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: dc1
  namespace: db
spec:
  cassandra:
    datacenter: dc1
    # With no operator, in place of datacenter:
    # matchLabels: {app: cassandra}
    # If Cassandra asks for a password, or serves clients over TLS.
    # secret: cassandra-monitor
