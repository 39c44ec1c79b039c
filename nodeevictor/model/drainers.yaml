# The built-in drainers. docs/platforms.md explains the fields, and how settings extend the table.
# A cordon is a mark whoever sets it, so no row lists it.

- name: kubectl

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

- name: aks
  platform: [{label: kubernetes.azure.com/agentpool}]
  users: [aksService]
  node: Destroyed
  deadline: 30m
  keepClosed: 24h

- name: cluster-api
  notices: [{taint: node.cluster.x-k8s.io/outdated-revision}]
  platform: [{annotation: cluster.x-k8s.io/machine}]
  node: Destroyed
  atDeadline: Forces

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
