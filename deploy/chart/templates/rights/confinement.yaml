{{- /* What the daemon's account may do with each right that is wider than its use. */}}

{{- define "nodeevictor.admission.anchors" -}}
{{- $image := .Values.anchorImage | default (include "nodeevictor.image" .) -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "pods" "CREATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may create no pod but an anchor, or a placeholder of its own PriorityClass
    expression: |-
      'nodeevictor.io/anchor' in object.metadata.?labels.orValue({}) ||
      'nodeevictor.io/placeholder' in object.metadata.?labels.orValue({}) &&
      object.spec.?priorityClassName.orValue('') == 'nodeevictor-placeholder'
  - message: an anchor is one container of {{ $image }} that sleeps, with no environment, port or probe
    expression: |-
      !has(object.spec.initContainers) && size(object.spec.containers) == 1 &&
      object.spec.containers[0].image == '{{ $image }}' &&
      object.spec.containers[0].?command.orValue([]) == ['sleep', '2147483647'] &&
      dyn(object.spec.containers[0]).all(field, field in ['name', 'image', 'imagePullPolicy',
        'command', 'resources', 'securityContext', 'terminationMessagePath',
        'terminationMessagePolicy'])
  - message: an anchor has no volume, no token and nothing of the host's
    expression: |-
      !has(object.spec.volumes) && !has(object.spec.resourceClaims) &&
      object.spec.?automountServiceAccountToken.orValue(true) == false &&
      object.spec.?serviceAccountName.orValue('default') == 'default' &&
      !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
      !object.spec.?hostIPC.orValue(false)
  - message: an anchor has no privilege
    expression: |-
      object.spec.containers.all(each,
        each.?securityContext.?runAsNonRoot.orValue(
          object.spec.?securityContext.?runAsNonRoot.orValue(false)) &&
        !each.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
        !each.?securityContext.?privileged.orValue(false) &&
        !each.?securityContext.?capabilities.?add.hasValue())
{{- end }}

{{- define "nodeevictor.admission.deletions" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "pods" "DELETE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may delete only anchors, its placeholders, and pods that are on no node
    expression: |-
      'nodeevictor.io/anchor' in oldObject.metadata.?labels.orValue({}) ||
      'nodeevictor.io/placeholder' in oldObject.metadata.?labels.orValue({}) &&
      oldObject.spec.?priorityClassName.orValue('') == 'nodeevictor-placeholder' ||
      !has(oldObject.spec.nodeName)
{{- end }}

{{- define "nodeevictor.admission.pods" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "pods" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may change only its own labels and annotations on a pod
    expression: |-
      object.spec == oldObject.spec &&
      {{- include "nodeevictor.onlyOurMetadata" . | nindent 6 }}
  - message: nodeevictor may not make an anchor of another pod
    expression: |-
      'nodeevictor.io/anchor' in oldObject.metadata.?labels.orValue({}) ||
      !('nodeevictor.io/anchor' in object.metadata.?labels.orValue({}))
{{- end }}

{{- define "nodeevictor.admission.exec" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "pods/exec" "CONNECT") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  {{- with (.Files.Get "files/drivers.yaml" | fromYaml).exec }}
  - message: nodeevictor may run only {{ join ", and " .descriptions }}
    reason: Forbidden
    expression: |-
      {{- join " ||\n" .expressions | nindent 6 }}
  {{- end }}
{{- end }}

{{- define "nodeevictor.admission.foundationdb" -}}
{{ include "nodeevictor.matching" (list "apps.foundationdb.org" "v1beta2" "Namespaced" "foundationdbclusters" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may change only spec.processGroupsToRemove
    expression: |-
      {{- include "nodeevictor.changesOnly" (list "?spec" "k == 'processGroupsToRemove'") | nindent 6 }} &&
      {{- include "nodeevictor.onlyOurMetadata" . | nindent 6 }}
{{- end }}

{{- define "nodeevictor.admission.cloudnativepg" -}}
{{ include "nodeevictor.matching" (list "postgresql.cnpg.io" "v1" "Namespaced" "clusters/status" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may only ask for a switchover, and not while one is under way
    expression: |-
      oldObject.status.currentPrimary == oldObject.status.targetPrimary &&
      object.status.targetPrimary in oldObject.status.instanceNames &&
      {{- include "nodeevictor.changesOnly" (list "?status" "k in ['targetPrimary', 'targetPrimaryTimestamp', 'phase', 'phaseReason']") | nindent 6 }}
{{- end }}

{{- define "nodeevictor.admission.cassandra" -}}
{{ include "nodeevictor.matching" (list "cassandra.datastax.com" "v1beta1" "Namespaced" "cassandradatacenters/status" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  - message: nodeevictor may change only status.nodeReplacements and status.conditions
    expression: |-
      {{- include "nodeevictor.changesOnly" (list "?status" "k in ['nodeReplacements', 'conditions']") | nindent 6 }}
{{- end }}

{{- define "nodeevictor.admission.webhook" -}}
{{ include "nodeevictor.matching" (list "admissionregistration.k8s.io" "v1" "Cluster" "validatingwebhookconfigurations" "CREATE" "UPDATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  # A webhook is sent each object that it matches, Secrets too.
  - message: nodeevictor's webhook may match only evictions, deletions of pods, claims and nodes, and writes of what can be paused or forced
    expression: |-
      object.?webhooks.orValue([]).all(each,
        each.?rules.orValue([]).all(rule, rule.resources == ['pods/eviction'] ||
          rule.operations == ['DELETE'] && rule.apiGroups == [''] &&
          rule.resources.all(kind, kind in ['pods', 'persistentvolumeclaims', 'nodes']) ||
          each.?failurePolicy.orValue('Fail') == 'Ignore' &&
          (rule.apiGroups == ['nodeevictor.io'] ||
            rule.operations == ['UPDATE'] && rule.apiGroups == [''] &&
            rule.resources.all(kind, kind in ['pods', 'persistentvolumeclaims', 'nodes', 'namespaces']))))
{{- end }}

{{- define "nodeevictor.admission.secrets" -}}
{{ include "nodeevictor.matching" (list "" "v1" "Namespaced" "secrets" "CREATE") }}
{{ include "nodeevictor.byTheDaemon" . }}
validations:
  # Kubernetes would fill a Secret of that type with any account's token.
  - message: nodeevictor may create only the Secret of its own keys
    expression: |-
      object.metadata.name == 'nodeevictor' && object.type != 'kubernetes.io/service-account-token'
{{- end }}

{{- range list "anchors" "deletions" "pods" "exec" "foundationdb" "cassandra" "cloudnativepg" "webhook" "secrets" }}
{{- include "nodeevictor.admissionPolicy" (list $ .) }}
{{- end }}
