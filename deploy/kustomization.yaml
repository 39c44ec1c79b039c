# The chart with no values set: `kubectl apply --server-side -k deploy`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - chart/files/crds/drainpolicies.yaml
  - chart/files/crds/nodedrains.yaml
  - chart/files/crds/nodeupgrades.yaml
  - rbac.yaml
  - daemon.yaml
patches:
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: nodeevictor-system
        labels:
          pod-security.kubernetes.io/enforce: restricted
