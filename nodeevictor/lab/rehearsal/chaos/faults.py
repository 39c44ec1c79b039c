"""Carries a fault out, and undoes it."""

import asyncio
import contextlib
import signal
import time
from collections import Counter

from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.rehearsal.chaos.replicas import Replica, Replicas
from nodeevictor.lab.rehearsal.chaos.schedule import Fault, Kind
from nodeevictor.lab.rehearsal.chaos.witness import Death, Witness
from nodeevictor.lab.rehearsal.stage import NAMESPACE, Report

_RESTART_DELAY = 1.0
_RECOVERY = 300


class Faults:
    """Faults of the daemon, of the API server and of the database overlap. Those of one queue."""

    def __init__(
        self,
        lab: Lab,
        replicas: Replicas,
        checker: Witness,
        report: Report,
    ):
        self.struck: Counter[str] = Counter()
        self._lab = lab
        self._replicas = replicas
        self._checker = checker
        self._report = report
        self._daemon, self._api_server, self._etcd, self._member = (
            asyncio.Lock() for _ in range(4)
        )

    async def strike(self, fault: Fault) -> None:
        lock, inject = {
            Kind.KILL_DAEMON: (self._daemon, self._kill_daemon),
            Kind.FREEZE_DAEMON: (self._daemon, self._freeze_daemon),
            Kind.CUT_OFF_DAEMON: (self._daemon, self._cut_off_daemon),
            Kind.RESTART_API_SERVER: (self._api_server, self._restart_api_server),
            Kind.COMPACT_ETCD: (self._etcd, self._compact_etcd),
            Kind.KILL_MEMBER: (self._member, self._kill_member),
        }[fault.kind]
        async with lock:
            await inject(fault)
        self.struck[fault.kind.value] += 1

    async def _kill_daemon(self, fault: Fault) -> None:
        victims = await self._victims(fault, "killed")
        await asyncio.gather(*(each.daemon.kill() for each in victims))
        await asyncio.sleep(fault.seconds)
        await asyncio.gather(*(self._revive(each) for each in victims))
        self._report("the daemon runs again")

    async def _revive(self, replica: Replica) -> None:
        """As a kubelet would: a daemon that finds no API server as it starts exits."""

        async def is_ready() -> bool:
            if replica.daemon.returncode is not None:
                await asyncio.sleep(_RESTART_DELAY)
                await replica.daemon.start(wait=False)
            return await replica.daemon.is_ready()

        await self._lab.until(is_ready, "a killed replica is ready again", _RECOVERY)

    async def _freeze_daemon(self, fault: Fault) -> None:
        victims = await self._victims(fault, "froze")
        for each in victims:
            each.daemon.send_signal(signal.SIGSTOP)
        await asyncio.sleep(fault.seconds)
        for each in victims:
            each.daemon.send_signal(signal.SIGCONT)
        self._report("the daemon is thawed")

    async def _cut_off_daemon(self, fault: Fault) -> None:
        victims = await self._victims(fault, "cut off")
        for each in victims:
            each.link.cut()
        await asyncio.sleep(fault.seconds)
        for each in victims:
            each.link.mend()
        self._report("the daemon's link is mended")

    async def _victims(self, fault: Fault, verb: str) -> list[Replica]:
        for each in self._replicas.all:
            each.daemon.check()
        leader = None if fault.is_severe else await self._replicas.leader()
        who = "the daemon's leader" if leader else "both replicas of the daemon"
        self._report(f"fault: {verb} {who} for {fault.seconds:g} s")
        return [leader] if leader else self._replicas.all

    async def _restart_api_server(self, fault: Fault) -> None:
        self._report(f"fault: killed the API server for {fault.seconds:g} s")
        await self._lab.control_plane.stop_api_server()
        await asyncio.sleep(fault.seconds)
        await self._lab.control_plane.start_api_server()
        self._report("the API server is ready again")

    async def _compact_etcd(self, _: Fault) -> None:
        await self._lab.compact_etcd()
        self._report("fault: compacted etcd")

    async def _kill_member(self, fault: Fault) -> None:
        kubelet, namespace = self._lab.kubelet, NAMESPACE
        pod, role = await self._lab.until(
            lambda: self._checker.member_to_kill(is_severe=fault.is_severe),
            "a member can be killed",
            _RECOVERY,
        )
        with contextlib.suppress(LabError):  # it has been evicted meanwhile
            await kubelet.kill(namespace, pod.name)
        death = Death(pod, time.time())
        self._checker.deaths.append(death)
        self._report(f"fault: killed {pod.name}, {role}, for {fault.seconds:g} s")
        await asyncio.sleep(fault.seconds)
        death.ended = time.time()
        if pod.uid not in self._checker.evicted:
            with contextlib.suppress(LabError):
                await kubelet.start(namespace, pod.name)
            self._report(f"{pod.name} runs again")
