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
DISPOSABLE = f"{GROUP}/disposable"
STORAGE = f"{GROUP}/storage"
CREDENTIALS = f"{GROUP}/credentials"

# Set by `evacuate --wait`.
CONFIRM = f"{GROUP}/confirm"

# Set by the daemon.
REQUESTED = f"{GROUP}/requested"
SEEN = f"{GROUP}/seen"
RELEASED = f"{GROUP}/released"
SAVED_BUDGET = f"{GROUP}/original"
TEMPORARY_BUDGET = f"{GROUP}/temporary"
EVICTOR = f"{GROUP}/evictor"
ANCHOR = f"{GROUP}/anchor"
EMPTYING_TAINT = f"{GROUP}/emptying"
FINALIZER = f"{GROUP}/drain-in-progress"

ZONE_LABEL = "topology.kubernetes.io/zone"
