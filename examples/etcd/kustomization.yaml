# See README.md in this folder for the steps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [etcd.yaml, policy.yaml]
configMapGenerator:
  - name: etcd-scripts
    files: [etcd.py, join.py, sidecar.py]
images:
  - name: etcd
    newName: your-registry/etcd # set this to where you pull etcd from
    newTag: v3.4.16
