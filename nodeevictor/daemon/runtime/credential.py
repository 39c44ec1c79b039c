"""The daemon's proof to its own webhook."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Credential:
    """The user name and token by which the webhook recognises the daemon's own evictions.

    The user name is not enough: outside a cluster, the daemon and a drainer can share a kubeconfig.
    """

    username: str
    token: str = field(repr=False)  # the one to use now
    # During a renewal, another replica may be using another of these.
    valid_tokens: tuple[str, ...] = field(default=(), repr=False)
