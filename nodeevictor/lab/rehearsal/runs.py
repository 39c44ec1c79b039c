"""The two runs. They differ only in whether the daemon and its policy are there."""

import contextlib
import time
from pathlib import Path

from rich.console import Console

from nodeevictor.kube.resources import BUDGETS, POLICIES
from nodeevictor.lab import programs, workloads
from nodeevictor.lab.cluster import Lab
from nodeevictor.lab.errors import LabError, WaitTimeoutError
from nodeevictor.lab.node_group import NodeGroup
from nodeevictor.lab.objects import Object, manifest
from nodeevictor.lab.rehearsal.foundationdb import foundationdb
from nodeevictor.lab.rehearsal.observer import Observer
from nodeevictor.lab.rehearsal.patroni import patroni
from nodeevictor.lab.rehearsal.progress import Progress
from nodeevictor.lab.rehearsal.results import Results, Run
from nodeevictor.lab.rehearsal.subject import Database, Subject
from nodeevictor.lab.tasks import cancel

DATABASES = {"patroni": patroni, "foundationdb": foundationdb}
"""Each takes the volumes and the back end, and raises `LabError` for what it cannot run."""
_NAMESPACE = "db"
_NAME = "rehearsal"


async def rehearse(
    name: str, database: Database, *, seed: int, logs: Path | None, console: Console
) -> Results:
    for bundle in (programs.KUBERNETES, *database.bundles):
        await programs.install(bundle)
    with Progress(console) as progress:
        progress.heading(f"Replacing every node under {database.description}")
        progress.heading("Run 1 of 2: behind a PodDisruptionBudget of N-1 alone")
        async with Lab(logs=logs and logs / "unguarded") as lab:
            unguarded = await run_upgrade(lab, database, seed, progress, guarded=False)
        progress.heading("Run 2 of 2: the same, guarded by nodeevictor")
        async with Lab(logs=logs and logs / "guarded") as lab:
            guarded = await run_upgrade(lab, database, seed, progress, guarded=True)
    return Results(name, database.backend, seed, unguarded, guarded)


async def run_upgrade(
    lab: Lab, database: Database, seed: int, progress: Progress, *, guarded: bool
) -> Run:
    progress.event("the control plane is up; starting the database")
    group = NodeGroup(lab, "node", database.node_zones, deadline=database.node_deadline)
    await group.create()
    await lab.create_namespace(_NAMESPACE)
    subject = database.create(lab, _NAMESPACE)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(subject.close)
        await subject.start()
        await _apply_budget(lab, subject)
        if guarded:
            await _guard(lab, subject)
        client = await stack.enter_async_context(subject.client())
        progress.event("the database is healthy, and a client is writing")
        observer = Observer(subject, client, group, progress)
        observing = lab.background.spawn(observer.run(), "observer")
        stack.push_async_callback(cancel, observing)
        started = time.monotonic()
        upgrade = await group.upgrade(seed, progress.event)
        seconds = time.monotonic() - started
        progress.event("reading the rows back")
        loss = await client.read_back()
        await cancel(observing)
        await observer.look()
    outcome = f"{loss.rows:,} of {len(client.acknowledged):,} acknowledged rows are lost"
    progress.event(outcome if loss.is_readable else f"the database cannot be read: {outcome}")
    return Run(
        acknowledged=len(client.acknowledged),
        lost=loss.rows,
        readable=loss.is_readable,
        longest_pause_seconds=round(client.longest_pause, 1),
        nodes=len(upgrade.nodes),
        nodes_replaced=sum(node not in lab.kubelet.nodes for node in upgrade.nodes),
        most_zones_down=observer.most_zones_down,
        seconds=round(seconds, 1),
        failure=upgrade.failure,
    )


async def _apply_budget(lab: Lab, subject: Subject) -> None:
    budget = workloads.budget(_NAME, _NAMESPACE, subject.labels, minAvailable=subject.members - 1)
    await lab.apply(budget)

    async def allows_one() -> bool:
        applied = await lab.kube.get(BUDGETS.path(_NAMESPACE, _NAME), Object)
        return applied.status.get("disruptionsAllowed") == 1

    await lab.until(allows_one, "the budget allows one disruption")


async def _guard(lab: Lab, subject: Subject) -> None:
    daemon = lab.daemon()
    await daemon.start()
    policy = manifest(POLICIES.api_version, "DrainPolicy", _NAME, _NAMESPACE, spec=subject.policy)
    await lab.apply(policy)

    async def condition() -> dict[str, str]:
        daemon.check()
        return (await lab.kube.get(POLICIES.path(_NAMESPACE, _NAME), Object)).condition("Guarded")

    async def is_guarded() -> bool:
        return (await condition()).get("status") == "True"

    try:
        await lab.until(is_guarded, "the policy is Guarded")
    except WaitTimeoutError as error:
        raise LabError(f"{error} ({(await condition()).get('message', 'no status')})") from None
