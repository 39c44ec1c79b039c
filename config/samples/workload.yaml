apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: cache
  namespace: db
spec:
  workload:
    kind: StatefulSet
    name: cache
  # On local disks a workload is blocked until you assert that Ready means caught up:
  # strategy: Rebuild
