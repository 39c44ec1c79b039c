# Guards the FoundationDBCluster named "orders". Pods, zones and redundancy come from that object
# and from the database, so nothing else is needed. See docs/databases/foundationdb.md.
apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: orders
  namespace: db
spec:
  foundationdb:
    cluster: orders
