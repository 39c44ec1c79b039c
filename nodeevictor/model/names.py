"""The names that we put on, or read from, Kubernetes objects."""

GROUP = "nodeevictor.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
DEFAULT_NAMESPACE = "nodeevictor-system"  # the daemon's

# Set by users.
PAUSED = f"{GROUP}/paused"
PAUSE_REASON = f"{GROUP}/pause-reason"
EVACUATE = f"{GROUP}/evacuate"
INTENT = f"{GROUP}/intent"
DEADLINE = f"{GROUP}/deadline"
FORCE_RELEASE = f"{GROUP}/force-release"
FORCE_DELETE = f"{GROUP}/force-delete"
DISPOSABLE = f"{GROUP}/disposable"
STORAGE = f"{GROUP}/storage"
CREDENTIALS = f"{GROUP}/credentials"
CHECK = f"{GROUP}/check"  # a label: a policy's check may read this object's conditions
EVACUATE_TO = f"{GROUP}/evacuate-to"  # a label selector
APPROVED = f"{GROUP}/approved"  # on a NodeUpgrade: its UID
RESUME = f"{GROUP}/resume"  # on a NodeUpgrade: its `status.halt.id`

# Set by `evacuate --wait`.
CONFIRM = f"{GROUP}/confirm"

# Set by the daemon.
REQUESTED = f"{GROUP}/requested"
DELETING = f"{GROUP}/deleting"
SEEN = f"{GROUP}/seen"
PAUSED_BY = f"{GROUP}/paused-by"
FORCED_BY = f"{GROUP}/forced-by"
RELEASED = f"{GROUP}/released"
SAVED_BUDGET = f"{GROUP}/original"
TEMPORARY_BUDGET = f"{GROUP}/temporary"
WAKE_UP = f"{GROUP}/wake-up"
EVICTOR = f"{GROUP}/evictor"
ANCHOR = f"{GROUP}/anchor"
PLACEHOLDER = f"{GROUP}/placeholder"  # on a placeholder pod: the UID of the old node
NEW_NODE = f"{GROUP}/new-node"  # on a placeholder pod: its node was added for it
PLACEHOLDER_FOR = f"{GROUP}/placeholder-for"  # on a placeholder pod: the members that lack room
UPGRADE = f"{GROUP}/upgrade"  # on a node: the name of the NodeUpgrade that keeps it closed
UPGRADE_TURN = f"{GROUP}/upgrade-turn"  # "true" once that upgrade has begun to empty the node
PROTECTED = f"{GROUP}/protected"  # on a node: which of `DO_NOT_DISRUPT` the daemon has set
DO_NOT_DISRUPT = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
# cluster-autoscaler copies a node's taints into its model of the group's next node, and so would
# never grow the group. It leaves out the taints with this prefix.
EMPTYING_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/nodeevictor-emptying"
FORMER_EMPTYING_TAINT = f"{GROUP}/emptying"  # the daemon replaces it with the present one
EMPTYING_TAINTS = (EMPTYING_TAINT, FORMER_EMPTYING_TAINT)
FINALIZER = f"{GROUP}/drain-in-progress"
UPGRADE_FINALIZER = f"{GROUP}/upgrade-in-progress"

HOSTNAME_LABEL = "kubernetes.io/hostname"
ZONE_LABEL = "topology.kubernetes.io/zone"
NODE_POOL_LABEL = "karpenter.sh/nodepool"
