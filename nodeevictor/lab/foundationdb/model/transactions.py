"""The transaction system: logs and stateless roles, which are replaced together in a recovery."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nodeevictor.lab.foundationdb.model.parts import Process, Role
from nodeevictor.lab.foundationdb.redundancy import Redundancy

_RECOVERY_SECONDS = 3
_OLD_LOGS_SECONDS = 12
_DESIRED_LOGS = 3
_STATELESS_ROLES = (
    *("cluster_controller", "master", "commit_proxy", "grv_proxy", "resolver"),
    *("data_distributor", "ratekeeper", "consistency_scan"),
)


@dataclass(frozen=True, slots=True)
class Generation:
    epoch: int
    logs: list[Role]


class TransactionSystem:
    def __init__(self, mode: Redundancy, workers: Sequence[Process], recovered_at: float):
        self._mode = mode
        self.generations = [Generation(2, self._recruit_logs(workers))]
        """The current one first."""
        self.stateless = _recruit_stateless(workers)
        self.recovered_at = recovered_at
        self.recoveries = 0
        self._recovering_since: float | None = None

    @property
    def is_recovering(self) -> bool:
        return self._recovering_since is not None

    @property
    def logs(self) -> list[Role]:
        return [log for generation in self.generations for log in generation.logs]

    def tolerance(self, generation: Generation) -> int:
        """How many more zones of its logs may fail. Below 0, some commit has no copy in reach."""
        down = {log.process.server.zone for log in generation.logs if not log.is_up}
        return self._mode.log_copies - 1 - len(down)

    def interrupt(self, now: float) -> None:
        if self._recovering_since is None:
            self._recovering_since = now

    def lose(self, process: Process, now: float) -> None:
        if process in self._employed():
            self.interrupt(now)

    def step(self, now: float, workers: Sequence[Process], *, has_quorum: bool) -> None:
        """`workers` are the processes that run and are not excluded."""
        logs = self._choose_logs(workers)
        can_recruit = len({log.server.zone for log in logs}) >= self._mode.log_copies
        if not has_quorum or (can_recruit and self._could_be_better(workers, logs)):
            self.interrupt(now)
        if self._recovering_since is None:
            if now - self.recovered_at >= _OLD_LOGS_SECONDS:
                del self.generations[1:]
        elif not (has_quorum and can_recruit and self.tolerance(self.generations[0]) >= 0):
            self._recovering_since = now
        elif now - self._recovering_since >= _RECOVERY_SECONDS:
            epoch = self.generations[0].epoch + 2
            self.generations.insert(0, Generation(epoch, self._recruit_logs(workers)))
            self.stateless = _recruit_stateless(workers)
            self.recovered_at, self._recovering_since = now, None
            self.recoveries += 1

    def _employed(self) -> set[Process]:
        return {role.process for role in (*self.generations[0].logs, *self.stateless)}

    def _could_be_better(self, workers: Sequence[Process], logs: Sequence[Process]) -> bool:
        current = [log.process for log in self.generations[0].logs]
        return (
            not self._employed().issubset(workers)
            or _count_of_log_class(logs) > _count_of_log_class(current)
            or _fitness(min(workers, key=_fitness)) < _fitness(self.stateless[0].process)
        )

    def _recruit_logs(self, workers: Sequence[Process]) -> list[Role]:
        return [Role("log", process) for process in self._choose_logs(workers)]

    def _choose_logs(self, workers: Sequence[Process]) -> list[Process]:
        """Spread over zones. A storage process serves only where too few zones have a log."""
        suited = [worker for worker in workers if worker.server.process_class == "log"]
        by_zone = {worker.server.zone: worker for worker in suited}
        for worker in workers:
            if worker.server.process_class == "storage" and len(by_zone) < self._mode.log_copies:
                by_zone.setdefault(worker.server.zone, worker)
        ranked = list(dict.fromkeys([*by_zone.values(), *suited]))
        return ranked[: max(_DESIRED_LOGS, self._mode.log_copies)]


def _recruit_stateless(workers: Sequence[Process]) -> list[Role]:
    best = min(map(_fitness, workers))
    hosts = itertools.cycle(worker for worker in workers if _fitness(worker) == best)
    return [Role(name, next(hosts)) for name in _STATELESS_ROLES]


def _fitness(process: Process) -> int:
    """Lower is better. Without a stateless process, logs and storage serve alike."""
    return 0 if process.server.process_class == "stateless" else 1


def _count_of_log_class(processes: Sequence[Process]) -> int:
    return sum(process.server.process_class == "log" for process in processes)
