"""What the probe of the webhook and the webhook itself agree on."""

PROBE_MARK = "nodeevictor-probe-"  # part of the name of the made-up pod that a probe evicts


def probe_echo(pod: str) -> str:
    """Return the webhook's answer to a probe, which proves that the eviction reached it."""
    return f"probe {pod} reached the gate"
