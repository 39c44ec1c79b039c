{{- /* Puts each pause, approval and forced release into the audit log, and guards the daemon's record. */}}

{{- define "nodeevictor.admission.records" -}}
{{ include "nodeevictor.matchingAnnotated" "namespaces, namespaces/finalize, namespaces/status, nodes, nodes/status, persistentvolumeclaims, pods" }}
# It sees every pod of the cluster, and a fault in it must stop none.
failurePolicy: Ignore
matchConditions:
  - name: changes-one
    expression: |-
      ['nodeevictor.io/paused', 'nodeevictor.io/approved', 'nodeevictor.io/resume',
        'nodeevictor.io/force-release', 'nodeevictor.io/force-delete',
        'nodeevictor.io/paused-by', 'nodeevictor.io/forced-by'].exists(k,
        object.metadata.?annotations[?k] != oldObject.metadata.?annotations[?k])
variables:
  - name: now
    expression: object.metadata.?annotations.orValue({})
  - name: was
    expression: oldObject.metadata.?annotations.orValue({})
validations:
  - message: only nodeevictor sets nodeevictor.io/paused-by and forced-by
    reason: Forbidden
    expression: |-
      request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:nodeevictor' ||
      ['nodeevictor.io/paused-by', 'nodeevictor.io/forced-by'].all(k,
        !(k in variables.now) || variables.now[?k] == variables.was[?k])
auditAnnotations:
  {{- range list "paused" "approved" "resume" "force-release" "force-delete" }}
  - key: {{ . }}
    valueExpression: |-
      variables.now[?'nodeevictor.io/{{ . }}'] == variables.was[?'nodeevictor.io/{{ . }}'] ? '' :
      'nodeevictor.io/{{ . }}' in variables.now ? 'set to ' + string(variables.now['nodeevictor.io/{{ . }}']) : 'removed'
  {{- end }}
{{- end }}

{{- include "nodeevictor.admissionPolicy" (list $ "records") }}
