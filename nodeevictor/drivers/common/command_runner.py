"""Runs a database's command-line client in a pod, for databases that have no HTTP API."""

from collections.abc import Mapping, Sequence

from nodeevictor.drivers.common.contract import DriverContext, DriverError
from nodeevictor.drivers.common.transport import ExecRequest
from nodeevictor.kube.errors import KubeError
from nodeevictor.kube.exec import Completed

EXEC_MARGIN = 5  # seconds beyond a command's own time limit, so that it can report its timeout
_MAX_BYTES = 64 * 1024 * 1024  # FoundationDB's status takes about 8 KiB for each process
_LONGEST_QUOTE = 200


class LostTouchError(DriverError):
    """The connection to a command broke, and the command may still be running."""


class CommandRunner:
    """Runs commands in the pods of one namespace, and remembers in which pods they failed."""

    def __init__(self, context: DriverContext):
        self._context = context
        self._failures: dict[str, int] = {}  # by pod; a later failure has a higher number
        self.last_failed = ""  # the name of the pod that was last distrusted

    def best_first(self, ranks: Mapping[str, int | tuple[int, ...]]) -> list[str]:
        """Return these pods by rank. Among pods of one rank, those that failed lately come last."""
        self._failures = {pod: n for pod, n in self._failures.items() if pod in ranks}
        return sorted(ranks, key=lambda pod: (ranks[pod], self._failures.get(pod, 0), pod))

    def distrust(self, pod: str) -> None:
        """Note that a command failed in this pod."""
        self._failures[pod] = max(self._failures.values(), default=0) + 1
        self.last_failed = pod

    def trust(self, pod: str) -> None:
        """Let this pod take its usual place in `best_first` again."""
        self._failures.pop(pod, None)

    async def run(
        self, pod: str, container: str, argv: Sequence[str], *, seconds: float, title: str
    ) -> Completed:
        """Run a command that stops itself after `seconds`. `title` names it in an error."""
        request = ExecRequest(
            namespace=self._context.namespace,
            pod=pod,
            container=container,
            argv=argv,
            seconds=seconds + EXEC_MARGIN,
            max_bytes=_MAX_BYTES,
        )
        try:
            return await self._context.transport.exec(self._context.kube, request)
        except KubeError as error:
            self.distrust(pod)
            raise LostTouchError(f"{title} failed in {pod}: {error}") from None


def exit_error(title: str, pod: str, exit_code: int, output: bytes) -> DriverError:
    """Return the error for a command that failed, which quotes the last line of its output."""
    lines = output.strip().splitlines()
    said = (
        lines[-1][:_LONGEST_QUOTE].decode(errors="replace").rstrip(".") if lines else "no message"
    )
    return DriverError(f"{title} exited with {exit_code} in {pod}: {said}")
