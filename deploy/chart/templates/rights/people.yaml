# For people who run status, explain, plan, report and init. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-viewer
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules: {{- include "nodeevictor.viewerRules" . | nindent 2 }}
{{- if .Values.admissionPolicies.pausers }}
---
# For those who also run pause, resume, approve and evacuate. They cannot force a release: the verb
# `pause` has the admission policy nodeevictor-pausers narrow each of these patches.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-pauser
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  {{- include "nodeevictor.viewerRules" . | nindent 2 }}
  {{- include "nodeevictor.patchRules" (list . "pause") | nindent 2 }}
{{- end }}
---
# For a person, or a GitOps tool, that starts and cancels upgrades.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-upgrader
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  {{- include "nodeevictor.viewerRules" . | nindent 2 }}
  - apiGroups: [nodeevictor.io]
    resources: [nodeupgrades]
    verbs: [create, update, patch, delete]
---
# For those who do all of that, and run release and doctor. They can force a release.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-operator
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  {{- include "nodeevictor.viewerRules" . | nindent 2 }}
  {{- include "nodeevictor.patchRules" (list . "force") | nindent 2 }}
  - apiGroups: [nodeevictor.io]
    resources: [nodeupgrades]
    verbs: [create, update, delete]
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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [strimzi-drain-cleaner]
    verbs: [get] # for `doctor`

{{- /* From (list $ verb): the right to patch all that can be paused, with that verb beside it. */}}
{{- define "nodeevictor.patchRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch, {{ last . }}]
- apiGroups: [""]
  resources: [namespaces]
  resourceNames: [{{ (first .).Release.Namespace | quote }}]
  verbs: [patch, {{ last . }}]
- apiGroups: [nodeevictor.io]
  resources: [drainpolicies, nodeupgrades]
  verbs: [patch, {{ last . }}]
{{- end }}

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
- apiGroups: [postgresql.cnpg.io]
  resources: [clusters]
  verbs: [get, list]
- apiGroups: [kafka.strimzi.io]
  resources: [kafkas]
  verbs: [list]
- apiGroups: [karpenter.sh]
  resources: [nodeclaims, nodepools]
  verbs: [get, list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [nodeevictor]
  verbs: [get]
{{- end }}
