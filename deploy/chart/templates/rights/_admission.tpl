{{/* A policy and its binding, from (list $ name spec), unless the values turn it off. */}}
{{- define "nodeevictor.admissionPolicy" -}}
{{- $ := index . 0 }}{{ $name := index . 1 }}
{{- if get $.Values.admissionPolicies $name }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeevictor-{{ $name }}
  labels: {{- include "nodeevictor.labels" $ | nindent 4 }}
spec: {{- include (print "nodeevictor.admission." $name) $ | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeevictor-{{ $name }}
  labels: {{- include "nodeevictor.labels" $ | nindent 4 }}
spec:
  policyName: nodeevictor-{{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}

{{/*
From (list group version scope resources operations...). The constraints are one value to
server-side apply, so their defaults are spelt out, lest a GitOps tool see a difference.
*/}}
{{- define "nodeevictor.matching" -}}
matchConstraints:
  matchPolicy: Equivalent
  namespaceSelector: {}
  objectSelector: {}
  resourceRules:
    - apiGroups: [{{ index . 0 | quote }}]
      apiVersions: [{{ index . 1 }}]
      resources: [{{ index . 3 }}]
      operations: [{{ slice . 4 | join ", " }}]
      scope: {{ index . 2 }}
{{- end }}

{{/* Likewise, for updates of these core resources, of DrainPolicies and of NodeUpgrades. */}}
{{- define "nodeevictor.matchingAnnotated" -}}
{{ include "nodeevictor.matching" (list "" "v1" "'*'" . "UPDATE") }}
    - apiGroups: [nodeevictor.io]
      apiVersions: [v1alpha1]
      resources: [drainpolicies, nodeupgrades]
      operations: [UPDATE]
      scope: '*'
{{- end }}

{{- define "nodeevictor.byTheDaemon" -}}
matchConditions:
  - name: by-the-daemon
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodeevictor'
{{- end }}

{{/* CEL, from (list field test): the map `field` changes only in the keys k that pass `test`. */}}
{{- define "nodeevictor.changesOnly" -}}
[dyn(object).{{ first . }}.orValue({})].all(now, [dyn(oldObject).{{ first . }}.orValue({})].all(was,
  now.all(k, {{ last . }} || (k in was && was[k] == now[k])) &&
  was.all(k, {{ last . }} || k in now)))
{{- end }}

{{/* CEL: nothing in the metadata changes but the labels and annotations that are ours. */}}
{{- define "nodeevictor.onlyOurMetadata" -}}
{{ include "nodeevictor.changesOnly" (list "metadata.?labels" "k.startsWith('nodeevictor.io/')") }} &&
{{ include "nodeevictor.changesOnly" (list "metadata.?annotations" "k.startsWith('nodeevictor.io/')") }} &&
dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences &&
dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers
{{- end }}
