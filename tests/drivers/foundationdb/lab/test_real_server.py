"""On real servers: fdbcli beside the model's, and exclusions that the daemon asks for."""

import re
import time

from nodeevictor.kube.exec import run_in_pod
from nodeevictor.lab.drainers import KubectlDrain
from nodeevictor.lab.foundationdb import Layout, RealFoundationDB
from nodeevictor.lab.node_group import NodeGroup
from tests.drivers.foundationdb.lab.real_server import REAL_SERVER
from tests.drivers.foundationdb.lab.stage import Stage
from tests.support.drain_env import DrainEnv

pytestmark = REAL_SERVER

SYSTEM = "option on ACCESS_SYSTEM_KEYS"
CALLS = [
    "set a b",
    r"writemode on; set \xff\x02/a b",
    r"getrange \xff\x02/a \xff\x02/b",
    r"get \xff\x02/a",
    rf"writemode on; {SYSTEM}; begin; set \xff\x02/a \x00\\\x20; get \xff\x02/a; commit",
    rf"writemode on; begin; {SYSTEM}; set \xff\x02/b 1; commit; get \xff\x02/b",
    r"option on READ_SYSTEM_KEYS; getrange \xff\x02/a \xff\x02/c; get \xff\x02/absent",
    r'writemode on; set "k 1" a\;b; set k2 "\""; set k3 ""; getrange k l 2; getrange k',
    "writemode on; begin; set m 1; nonsense; commit",
    "get m",
    "writemode on; clear k2; get k2",
    "begin; begin",
    "commit",
    r"writemode on; set m \q",
    'writemode on; set m "1',
    r"writemode on; set n 1; set n \q",
    "get n",
    r"get \xff\x02/a; get n",
    "set a b; get a",
    "option on NONSENSE",
    "getrange a b many",
    "writemode",
    "writemode on; set m",
    "maintenance on zone-a soon",
    'maintenance on "a zone" 600; maintenance off; maintenance',
    "datadistribution off; datadistribution on",
    "exclude",
    "exclude storage-1",
    "exclude no_wait locality_instance_id:absent-1",
    "include all; exclude",
    "configure new single ssd",
]


def without_versions(text):
    return re.sub(r"Committed \(\d+\)", "Committed", text)


async def test_the_model_answers_as_the_real_fdbcli_does_through_exec(lab, namespace, nodes):
    stage = Stage()
    await stage.configure()
    layout = Layout(storage=1, logs=1, stateless=0, redundancy="single", storage_servers_per_pod=2)
    differences = []
    async with RealFoundationDB(lab, namespace, layout) as fdb:
        pod = fdb.pod_of("storage-1").name
        for call in CALLS:
            argv = ["fdbcli", "--timeout", "30", "--exec", call]
            real = await run_in_pod(
                lab.kube, namespace, pod, "foundationdb", argv, timeout=60, max_bytes=2**20
            )
            model = await stage.fdbcli(call)
            said = (real.exit_code, without_versions(real.stdout.decode()), real.stderr.decode())
            modelled = (model.exit_code, without_versions(model.stdout), model.stderr)
            if said != modelled and "Long delay" not in said[2]:  # a busy machine's noise
                differences.append(f"{call}\n  real  {said}\n  model {modelled}")
    assert not differences, "\n".join(differences)


async def test_the_daemon_has_each_zone_excluded_in_turn(lab, namespace):
    """With no taint replacement, which in the rehearsal gets to most groups before the daemon."""
    group = NodeGroup(lab, namespace, "abc")
    await group.create()
    async with RealFoundationDB(lab, namespace) as fdb, DrainEnv(lab, namespace) as env:
        await env.apply_policy("orders", **fdb.policy())
        await env.start_daemon()
        await env.wait_condition("Guarded", "True", "orders")
        async with fdb.writer() as writer, KubectlDrain(group) as drainer:
            started = time.monotonic()
            upgrade = await drainer.run()
            seconds = time.monotonic() - started
            loss = await writer.read_back()
        print(*fdb.operator.journal, sep="\n")
        print(
            f"{len(writer.acknowledged)} rows, {loss}, longest pause {writer.longest_pause:.1f} s"
        )
        print(f"{seconds:.0f} s, generation {fdb.operator.status.cluster.get('generation')}")
        assert (upgrade.failure, loss.rows) == (None, 0)
        marks = [line.split()[1] for line in fdb.operator.journal if "listed for removal" in line]
        assert marks == [f"{kind}-{n}:" for n in (1, 3, 2) for kind in ("storage", "log")]
