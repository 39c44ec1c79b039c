# Guards the OSDs and monitors of Rook's CephCluster "rook-ceph". Zones and redundancy come from
# Ceph itself. It needs Rook's toolbox or its operator in this namespace. See docs/databases/ceph.md.
apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: rook-ceph
  namespace: rook-ceph
spec:
  ceph:
    cluster: rook-ceph
