# For people who run status, explain, plan, report and init. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-viewer
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules: {{- include "nodeevictor.viewerRules" . | nindent 2 }}
---
# For those who also run evacuate, pause, resume, release and doctor. They can force a release.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-operator
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  {{- include "nodeevictor.viewerRules" . | nindent 2 }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [{{ .Release.Namespace | quote }}]
    verbs: [patch]
  - apiGroups: [nodeevictor.io]
    resources: [drainpolicies]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create] # doctor's dry runs, which RBAC cannot tell from real ones
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [nodeevictor]
    verbs: [get] # not for viewers, since it shows the webhook's secret path

{{- define "nodeevictor.viewerRules" -}}
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [get, list]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, storageclasses]
  verbs: [get, list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [nodeevictor.io]
  resources: [drainpolicies, nodedrains, nodeupgrades]
  verbs: [get, list, watch]
- apiGroups: [apps.foundationdb.org]
  resources: [foundationdbclusters]
  verbs: [get, list]
- apiGroups: [karpenter.sh]
  resources: [nodeclaims, nodepools]
  verbs: [get, list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [nodeevictor]
  verbs: [get]
{{- end }}
