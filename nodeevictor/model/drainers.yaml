# The built-in drainers. docs/platforms.md explains the fields, and how settings extend the table.
# A cordon is a mark whoever sets it, so no row lists it.

# Kubernetes reserves these conditions for any tool, so they do not say what becomes of the node.
- name: kubectl
  notices: [{condition: MaintenancePlanned}]
  marks: [{condition: DrainInProgress}]

- name: eks
  marks: [{taint: eks.amazonaws.com/nodegroup, value: unschedulable}]
  hints: [{label: node.kubernetes.io/exclude-from-external-load-balancers, value: "true"}]
  platform: [{label: eks.amazonaws.com/nodegroup}]
  users: ["eks:node-manager"]
  node: Destroyed
  deadline: 15m
  keepClosed: 24h

- name: karpenter
  notices: [{claimCondition: Drifted, value: "True"}]
  marks: [{taint: karpenter.sh/disrupted}, {taint: karpenter.sh/disruption, value: disrupting}]
  users: ["system:serviceaccount:*:*karpenter*"]
  node: Destroyed
  atDeadline: Forces # its deadline, if it has one, is on the NodeClaim
  skipsTolerating: true

- name: cluster-autoscaler
  notices: [{taint: DeletionCandidateOfClusterAutoscaler}]
  marks: [{taint: ToBeDeletedByClusterAutoscaler}]
  users: ["system:serviceaccount:*:*cluster-autoscaler*"]
  node: Destroyed
  deadline: 2m
  scalesDown: true

- name: node-termination-handler
  marks:
    - {taint: aws-node-termination-handler/spot-itn}
    - {taint: aws-node-termination-handler/asg-lifecycle-termination}
    - {taint: aws-node-termination-handler/rebalance-recommendation}
  node: Destroyed
  deadline: 2m
  atDeadline: Forces

# The handler labels a stop or a retirement as it does a reboot, and those wipe an instance store.
- name: node-termination-handler-maintenance
  marks: [{taint: aws-node-termination-handler/scheduled-maintenance}]
  hints: [{label: aws-node-termination-handler/action, value: UncordonAfterReboot}]
  users: ["system:serviceaccount:*:*node-termination-handler*"]
  deadline: 2m
  atDeadline: Forces

- name: gke
  platform: [{label: cloud.google.com/gke-nodepool}]
  node: Destroyed
  deadline: 1h
  atDeadline: Forces

# Microsoft's manual says both that the upgrade stops at the deadline, and that the node is deleted.
- name: aks
  platform: [{label: kubernetes.azure.com/agentpool}]
  users: [aksService]
  node: Destroyed
  deadline: 30m
  atDeadline: Forces
  keepClosed: 24h

# Azure gives from 30 s to several days of notice. A freeze or a reboot keeps the disks.
- name: aks-auto-drain
  notices: [&event {condition: VMEventScheduled, exceptMessages: ["Freeze*", "Reboot*"]}]
  hints: [*event]
  node: Destroyed
  deadline: 5m
  atDeadline: Forces

- name: cluster-api
  notices: [{taint: node.cluster.x-k8s.io/outdated-revision}]
  platform: [{annotation: cluster.x-k8s.io/machine}]
  node: Destroyed
  atDeadline: Forces

- name: gardener
  notices: [{taint: deployment.machine.sapcloud.io/prefer-no-schedule}]
  hints: [{condition: Terminating}]
  platform: [{label: node.gardener.cloud/machine-name}]
  node: Destroyed
  deadline: 2h
  atDeadline: Forces

- name: kops
  notices: [{taint: kops.k8s.io/scheduled-for-update}]
  hints: [{taint: kops.k8s.io/scheduled-for-update}]
  platform: [{label: kops.k8s.io/instancegroup}]
  node: Destroyed
  deadline: 15m

# An upgrade keeps the disks and a reset wipes them, and the two look alike. The annotation
# outlives an uncordon by hand, so it is no mark.
- name: talos
  hints: [{annotation: talos.dev/cordoned}]
  platform:
    - {annotation: talos.dev/cordoned}
    - {annotation: talos.dev/owned-annotations}
    - {annotation: talos.dev/owned-labels}
  deadline: 5m
  atDeadline: Forces

- name: system-upgrade-controller
  users:
    - "system:serviceaccount:*:system-upgrade"
    - "system:serviceaccount:*:system-upgrade-controller"
  node: Returns
  deadline: 15m

# Its annotation is set before it has the lock, and outlives a failed drain, so it proves no reboot.
- name: kured
  notices:
    - {taint: weave.works/kured-node-reboot}
    - {annotation: weave.works/kured-reboot-in-progress}
  users: ["system:serviceaccount:*:kured", "system:serviceaccount:*:*-kured"]
  node: Returns

- name: machine-config-operator
  notices: [{taint: UpdateInProgress}]
  marks:
    - annotation: machineconfiguration.openshift.io/desiredDrain
      value: drain-*
      differsFrom: machineconfiguration.openshift.io/lastAppliedDrain
  users: ["system:serviceaccount:openshift-machine-config-operator:machine-config-*"]
  node: Returns

- name: descheduler
  users: ["system:serviceaccount:*:*descheduler*"]
  requestedBy: ["*descheduler*"]
  node: Stays

- name: vpa
  users: ["system:serviceaccount:*:*vpa-updater*", "system:serviceaccount:*:*-autoscaler-updater"]
  node: Stays
