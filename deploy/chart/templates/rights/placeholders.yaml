apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: nodeevictor-placeholder
  labels: {{- include "nodeevictor.labels" . | nindent 4 }}
value: -10 # the lowest for which cluster-autoscaler adds a node
preemptionPolicy: Never
description: A NodeUpgrade's placeholder pods ask an autoscaler for a node, and give way to other pods.
