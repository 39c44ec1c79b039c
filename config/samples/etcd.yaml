apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: etcd
  namespace: db
spec:
  etcd:
    matchLabels: {app: etcd}
    # If etcd serves clients over TLS.
    # secret: etcd-client
    # Only if a pod that starts on an empty disk removes its old member and adds itself again.
    # rejoinsWhenEmpty: true
