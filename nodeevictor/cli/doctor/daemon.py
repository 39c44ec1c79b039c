"""Checks the daemon and its certificate, from what it notes on its Lease."""

from collections.abc import Iterator

from nodeevictor import __version__
from nodeevictor.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Topic
from nodeevictor.cli.session import Target
from nodeevictor.model.units import ago, format_duration, format_instant, parse_instant
from nodeevictor.upgrade.published import PublishedState

_WEEK = 7 * 24 * 3600  # as in the alert


def check_daemon(published: PublishedState, target: Target) -> Iterator[Finding]:
    """Yield findings on whether the daemon runs, and is of this command's version."""
    daemon, found = published.daemon, Topic.DAEMON.found
    if not daemon.is_known:
        # Every condition outlives the daemon, so without the Lease nothing shows that it is there.
        yield found(FAIL, f"{daemon.problem}. Ask for the role nodeevictor-viewer")
    elif daemon.problem:
        pods = target.command("kubectl", "-n", daemon.namespace, "get", "pods")
        yield found(FAIL, daemon.problem, pods)
    elif why := daemon.standing_down:
        yield found(FAIL, f"{why}, so it holds no new drain")
    else:
        yield found(OK, f"running in {daemon.namespace}, led by {daemon.leader}")
    if (version := daemon.note("version")) and version != __version__:
        yield found(WARN, f"the daemon is version {version}, and this command {__version__}")


def check_certificate(published: PublishedState, target: Target) -> Iterator[Finding]:
    """Yield a finding on when the webhook's certificate expires."""
    found = Topic.CERTIFICATE.found
    try:
        expires_at = parse_instant(published.daemon.note("certificate-expiry"))
    except ValueError:
        yield found(SKIP, "the daemon has not said when its certificate expires")
        return
    own, left = published.daemon.namespace, expires_at - published.now
    log = target.command("kubectl", "-n", own, "logs", "deployment/nodeevictor")
    if left <= 0:
        message = f"expired {ago(expires_at, published.now)}, so every guarded eviction fails"
        yield found(FAIL, message, log)
    elif left < _WEEK:
        yield found(WARN, f"expires in {format_duration(left)}, unless it is renewed", log)
    else:
        yield found(OK, f"valid until {format_instant(expires_at)[:10]}")
