# Grant this in each namespace that has a DrainPolicy:
#   kubectl -n db create rolebinding nodeevictor-guard --clusterrole nodeevictor-guard \
#     --serviceaccount {{ .Release.Namespace }}:nodeevictor
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-guard
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, create, delete] # create and delete: anchors
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete] # so that a member can leave a local disk
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [create, update, delete]
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [services]
    verbs: [list] # to see which StatefulSets are one database
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [get, list]
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [get, list]
---
# Grant this too where a Patroni cluster needs TLS or a password.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-patroni
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# Grant this too where there is a FoundationDB cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-foundationdb
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [apps.foundationdb.org]
    resources: [foundationdbclusters]
    verbs: [get, list, patch]
---
# Grant this too where there is a Ceph cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-ceph
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
# Grant this too where an OpenSearch cluster needs TLS or a password.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-opensearch
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# Grant this too where a hook needs TLS or a token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-hook
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
# Deleting claims alone, for a Role of your own that stands in for nodeevictor-guard.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-claims
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [delete]
