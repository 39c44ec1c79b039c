{{- /* What the daemon's account may change on a node, and on its own namespace. */}}

{{- define "nodeevictor.admission.nodes" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Cluster" "nodes" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
variables:
  - name: doNotDisrupt
    expression: "['karpenter.sh/do-not-disrupt', 'cluster-autoscaler.kubernetes.io/scale-down-disabled']"
  - name: taints
    expression: "['status-taint.cluster-autoscaler.kubernetes.io/nodeevictor-emptying', 'nodeevictor.io/emptying']"
validations:
  - message: nodeevictor may change only its own keys on a node, and the autoscalers' do-not-disrupt annotations
    expression: |-
      {{- include "nodeevictor.changesOnly" (list "?spec" "k == 'taints'") | nindent 6 }} &&
      {{- include "nodeevictor.changesOnly" (list "metadata.?labels" "k.startsWith('nodeevictor.io/')") | nindent 6 }} &&
      {{- include "nodeevictor.changesOnly" (list "metadata.?annotations" "k.startsWith('nodeevictor.io/') || k in variables.doNotDisrupt") | nindent 6 }} &&
      dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences &&
      dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers
  - message: nodeevictor may only add a do-not-disrupt annotation as true, or remove one that is true
    expression: |-
      [object.metadata.?annotations.orValue({})].all(now, [oldObject.metadata.?annotations.orValue({})].all(was,
        variables.doNotDisrupt.all(k, now[?k].orValue('true') == was[?k].orValue('true'))))
  - message: nodeevictor may change only its own taints, which keep pods away and evict none
    expression: |-
      [object.spec.?taints.orValue([])].all(now, [oldObject.spec.?taints.orValue([])].all(was,
        now.all(t, t in was || (t.key in variables.taints && t.effect == 'NoSchedule')) &&
        was.all(t, t in now || t.key in variables.taints)))
{{- end }}

{{- define "nodeevictor.admission.namespace" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Cluster" "namespaces" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may change only its own keys on its namespace
    expression: |-
      {{- include "nodeevictor.onlyOurMetadata" . | nindent 6 }}
{{- end }}

{{- range list "nodes" "namespace" }}
{{- include "nodeevictor.admissionPolicy" (list $ .) }}
{{- end }}
