apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: orders
  namespace: db
spec:
  cloudnativepg:
    cluster: orders
  # The operator keeps its own PDBs. Leave this out if the Cluster has enablePDB: false.
  budgets: Leave
  # On local disks, evacuate and a NodeUpgrade need this.
  # deleteClaims: true
