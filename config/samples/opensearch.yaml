apiVersion: nodeevictor.io/v1alpha1
kind: DrainPolicy
metadata:
  name: logs
  namespace: db
spec:
  opensearch:
    cluster: logs # an OpenSearchCluster, or ECK's Elasticsearch. With no operator, use matchLabels
    secret: logs-nodeevictor # username and password; labelled nodeevictor.io/credentials=true
    # Indices with no replica hold a restart, unless they are listed here.
    # mayBeUnavailable: [scratch-*]
