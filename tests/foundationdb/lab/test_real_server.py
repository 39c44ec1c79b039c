"""The model's fdbcli beside the real one, on calls that the recordings lack."""

import re

from nodeevictor.kube.exec import run_in_pod
from nodeevictor.lab.foundationdb import Layout, RealFoundationDB
from tests.foundationdb.lab.real_server import REAL_SERVER
from tests.foundationdb.lab.stage import Stage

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
