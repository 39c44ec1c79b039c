# Drains the old node group before a NodeUpgrade deletes it. The value eks.enabled binds it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeevictor-eks
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
{{- if .Values.eks.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodeevictor-eks
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeevictor-eks}
subjects: {{- include "nodeevictor.subject" . | nindent 2 }}
{{- end }}
