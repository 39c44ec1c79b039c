{{- /* What the daemon's account may change on a node. */}}

{{- define "nodeevictor.admission.nodes" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Cluster" "nodes" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may change only its own keys on a node
    expression: |-
      {{- include "nodeevictor.changesOnly" (list "?spec" "k == 'taints'") | nindent 6 }} &&
      {{- include "nodeevictor.onlyOurMetadata" . | nindent 6 }}
  - message: nodeevictor may change only its own taints, which keep pods away and evict none
    expression: |-
      [object.spec.?taints.orValue([])].all(now, [oldObject.spec.?taints.orValue([])].all(was,
        now.all(t, t in was || (t.key.startsWith('nodeevictor.io/') && t.effect == 'NoSchedule')) &&
        was.all(t, t in now || t.key.startsWith('nodeevictor.io/'))))
{{- end }}

{{- include "nodeevictor.admissionPolicy" (list $ "nodes") }}
