# Rendered from deploy/chart by `make crds`. Do not edit.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "nodeevictor"
  labels:
    app.kubernetes.io/name: nodeevictor
value: 1000000000
description: No guarded pod can be drained while nodeevictor has no room to run.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodeevictor
  namespace: "nodeevictor-system"
  labels:
    app.kubernetes.io/name: nodeevictor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodeevictor
      app.kubernetes.io/component: daemon
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeevictor-settings
  namespace: "nodeevictor-system"
  labels:
    app.kubernetes.io/name: nodeevictor
data:
  settings.yaml: |
    anchorImage: busybox:1.37
    metricsPort: 8080
    namespace: nodeevictor-system
    observeOnly: false
    webhookPort: 8443
---
apiVersion: v1
kind: Service
metadata:
  name: nodeevictor
  namespace: "nodeevictor-system"
  labels:
    app.kubernetes.io/name: nodeevictor
spec:
  selector:
    app.kubernetes.io/name: nodeevictor
    app.kubernetes.io/component: daemon
  ports:
    - name: webhook
      port: 8443
      targetPort: webhook
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeevictor
  namespace: "nodeevictor-system"
  labels:
    app.kubernetes.io/name: nodeevictor
spec:
  replicas: 2
  minReadySeconds: 3
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/component: daemon
      app.kubernetes.io/name: nodeevictor
  template:
    metadata:
      labels:
        app.kubernetes.io/component: daemon
        app.kubernetes.io/name: nodeevictor
      annotations:
        checksum/settings: 890ca5e002311572a0b394aeaa02f575fe8db6948e0c3b12480a2ee8b5e8ee9b
    spec:
      serviceAccountName: nodeevictor
      enableServiceLinks: false
      priorityClassName: "nodeevictor"
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: settings
          configMap:
            name: nodeevictor-settings
      # Only the daemon lifts its taint, so that must never keep it from starting.
      tolerations:
        - key: status-taint.cluster-autoscaler.kubernetes.io/nodeevictor-emptying
          operator: Exists
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: daemon
              app.kubernetes.io/name: nodeevictor
        # Only a preference: as a rule it would bar every node that has no zone.
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: daemon
              app.kubernetes.io/name: nodeevictor
      containers:
        - name: nodeevictor
          image: "nodeevictor:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [nodeevictor]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
          volumeMounts:
            - {name: settings, mountPath: /etc/nodeevictor, readOnly: true}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          args: [run, --config, /etc/nodeevictor/settings.yaml]
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
