{{- /*
What the daemon writes and later trusts may be written only by those who may patch nodes freely, since
they can force a release anyway. That admits a daemon that runs under another name, too, and leaves out
those whose right the policy `pausers` narrows.
*/}}

{{/* One expression may ask the authorizer only twice. */}}
{{- define "nodeevictor.mayForce" -}}
variables:
  - name: patchesNodes
    expression: authorizer.group('').resource('nodes').check('patch').allowed()
  - name: pauses
    expression: authorizer.group('').resource('nodes').check('pause').allowed()
  - name: isFree
    expression: |-
      authorizer.group('').resource('nodes').check('force').allowed() ||
      authorizer.group('').resource('nodes').check('update').allowed()
validations:
  - message: {{ . }}
    reason: Forbidden
    expression: variables.patchesNodes && (!variables.pauses || variables.isFree)
{{- end }}

{{- define "nodeevictor.admission.marks" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "pods, pods/status" "CREATE" "UPDATE") }}
# It sees every pod of the cluster, and a fault in it must stop none.
failurePolicy: Ignore
matchConditions:
  # Removing a mark is harmless, and so is a request on a new pod, whose UID it cannot name.
  - name: sets-a-mark
    expression: |-
      ['nodeevictor.io/released', 'nodeevictor.io/anchor'].exists(key,
        object.metadata.?labels[?key].hasValue() &&
        (oldObject == null || object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])) ||
      oldObject != null && ['nodeevictor.io/requested'].exists(key,
        object.metadata.?annotations[?key].hasValue() &&
        object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
{{ include "nodeevictor.mayForce" "only nodeevictor sets nodeevictor.io/released, anchor and requested on a pod" }}
{{- end }}

{{- define "nodeevictor.admission.status" -}}
{{ include "nodeevictor.matching" (list "nodeevictor.io" "v1alpha1" "'*'" "drainpolicies/status, nodeupgrades/status" "UPDATE") }}
{{ include "nodeevictor.mayForce" "only nodeevictor writes the status of a DrainPolicy or a NodeUpgrade" }}
{{- end }}

{{- range list "marks" "status" }}
{{- include "nodeevictor.admissionPolicy" (list $ .) }}
{{- end }}
