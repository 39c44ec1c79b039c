{{- /* Deleting a NodeClaim ends a machine, so the daemon gets that right only when asked. */}}
{{- if .Values.karpenter.deleteNodeClaims }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-karpenter
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeevictor-karpenter
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeevictor-karpenter}
subjects: {{- include "nodeevictor.subject" . | nindent 2 }}
{{- end }}
