apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: cache
  namespace: db
spec:
  workload:
    kind: StatefulSet
    name: cache
    # What must pass beside readiness, before each pod goes:
    # checks:
    #   - name: green
    #     http: {port: 8080, path: /health, field: status, equals: [green]}
  # On local disks a workload is blocked until you assert that Ready means caught up:
  # strategy: Rebuild
