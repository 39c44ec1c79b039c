apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: kafka
  namespace: db
spec:
  kafka:
    # Strimzi's Kafka resource. For plain StatefulSets, use matchLabels instead.
    cluster: my-cluster
    # A listener with TLS and SCRAM, and a KafkaUser's Secret.
    port: 9093
    secret: nodeevictor
  # Strimzi writes its own PDB back.
  budgets: Leave
