"""FoundationDB in the lab: a stand-in operator over a model, or over real servers.

    async with ModelFoundationDB(lab, namespace, Layout(storage=6), speed=25) as fdb:
        spec = fdb.policy()             # of a DrainPolicy, with `settle` scaled to the clock
        fdb.stop("storage-2")
        await lab.until(lambda: fdb.bytes_on("storage-2") == 0, "its data is rebuilt")
        assert fdb.lost_shards == 0

`Layout` describes one FoundationDBCluster. Add the nodes first: `double` needs three zones, and
`triple` five. The first groups are `storage-1`, `log-1`, `stateless-1` and so on, dealt to the
cloud zones in order; replacements get random numbers.

`Deployment` has what both back ends share: the groups, their pods, the operator and fdbcli.
`ModelFoundationDB` adds levers (stop, wipe, hold copying, break exec) and the truth (copies, lost
shards, recoveries, zones down). `RealFoundationDB` runs the `fdbserver` on PATH, in real time.
`OperatedFoundationDB` runs it under the real operator, whose groups have random numbers.

The waits of the model and of the operator pass `speed` times faster, and so does
`seconds_since_last_recovered`. Uptimes, maintenance seconds, time-outs and timestamps are real.
"""

from nodeevictor.lab.foundationdb.deployment import Deployment
from nodeevictor.lab.foundationdb.layout import CLUSTERS, FaultDomain, Layout
from nodeevictor.lab.foundationdb.model.database import Data
from nodeevictor.lab.foundationdb.model.deployment import ModelFoundationDB
from nodeevictor.lab.foundationdb.model.image import ExecFault
from nodeevictor.lab.foundationdb.real.deployment import RealFoundationDB
from nodeevictor.lab.foundationdb.real.operated import OperatedFoundationDB

__all__ = [
    "CLUSTERS",
    "Data",
    "Deployment",
    "ExecFault",
    "FaultDomain",
    "Layout",
    "ModelFoundationDB",
    "OperatedFoundationDB",
    "RealFoundationDB",
]
