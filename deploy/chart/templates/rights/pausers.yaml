{{- /*
RBAC cannot limit a patch to some annotations, and a free patch of a node can force a release in many
ways. So the verb `pause` beside `patch` narrows that right, unless the user also has the verb `force`,
or may update the object anyway.
*/}}

{{- define "nodeevictor.admission.pausers" -}}
{{ include "nodeevictor.matchingAnnotated" "namespaces, nodes" }}
matchConditions:
  - name: may-pause
    expression: authorizer.requestResource.check('pause').allowed()
variables:
  - name: isFree
    expression: |-
      authorizer.requestResource.check('force').allowed() ||
      authorizer.requestResource.check('update').allowed()
  - name: now
    expression: object.metadata.?annotations.orValue({})
  - name: mayChange
    expression: |-
      (['paused', 'pause-reason'] +
        (request.resource.resource == 'nodes' ? ['evacuate', 'evacuate-to', 'confirm'] :
          request.resource.resource == 'nodeupgrades' ? ['approved', 'resume'] : []) +
        ['force-release', 'force-delete'].filter(k, !('nodeevictor.io/' + k in variables.now)) +
        ('nodeevictor.io/paused' in variables.now ? [] : ['paused-by'])
      ).map(k, 'nodeevictor.io/' + k)
validations:
  - message: you may pause, resume, approve, cordon and evacuate. To force a release, or to change anything else, you need the role nodeevictor-operator
    reason: Forbidden
    expression: |-
      variables.isFree ||
      {{- include "nodeevictor.changesOnly" (list "?spec" "k == 'unschedulable'") | nindent 6 }} &&
      {{- include "nodeevictor.changesOnly" (list "metadata.?annotations" "k in variables.mayChange") | nindent 6 }} &&
      dyn(object).metadata.?labels == dyn(oldObject).metadata.?labels &&
      dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences &&
      dyn(object).metadata.?finalizers == dyn(oldObject).metadata.?finalizers
{{- end }}

{{- include "nodeevictor.admissionPolicy" (list $ "pausers") }}
