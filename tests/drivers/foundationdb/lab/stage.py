"""The cluster of the recordings, in the model, on a clock that runs only when told to."""

import json
from pathlib import Path

from nodeevictor.lab.foundationdb.clock import VirtualClock
from nodeevictor.lab.foundationdb.model import fdbcli, status
from nodeevictor.lab.foundationdb.model.database import Data, Database
from nodeevictor.lab.foundationdb.model.parts import Disk
from nodeevictor.lab.foundationdb.servers import Server

RECORDED = Path(__file__).parents[1] / "recorded"
GROUPS = {
    "storage-1": ("zone-a", [14501, 14502]),
    "storage-2": ("zone-b", [14511]),
    "storage-3": ("zone-c", [14521]),
    "storage-4": ("zone-a", [14531]),
    "log-1": ("zone-a", [14541]),
    "log-2": ("zone-b", [14551]),
    "log-3": ("zone-c", [14561]),
    "stateless-1": ("zone-b", [14571]),
}
# The recorded server had two shards, and copied one in about six seconds.
DATA = Data(shards=2, shard_bytes=20_620_370, copy_rate=3_500_000)


class Stage:
    def __init__(self, *, without=(), data=DATA, speed=1):
        self.clock = VirtualClock(speed)
        self.database = Database(self.clock, data)
        self.database.connection_string = "orders:recorded@" + ",".join(
            f"127.0.0.1:{port}" for port in (14541, 14551, 14561)
        )
        self.disks = {}
        self.running = {}
        for group in GROUPS:
            if group not in without:
                self.disks[group] = Disk()
                self.start(group)

    async def configure(self, *teams):
        """Each team is the ports of one shard's holders. The first has the system's keys."""
        output = await self.fdbcli("configure new double ssd")
        distributor = self.database.distributor
        by_port = {int(s.process.server.address[-5:]): s for s in distributor.servers}
        for shard, team in zip(distributor.shards, teams, strict=False):
            shard.holders = [by_port[port] for port in team]
        distributor.publish()
        return output

    def start(self, group):
        zone, ports = GROUPS[group]
        place = {"instance_id": group, "machineid": zone, "zoneid": zone}
        servers = [
            Server(
                f"127.0.0.1:{port}",
                group.split("-")[0],
                {**place, "process_id": f"{group}-{number}"},
                number,
            )
            for number, port in enumerate(ports, 1)
        ]
        self.running[group] = [self.database.start_process(s, self.disks[group]) for s in servers]

    def kill(self, *groups):
        for group in groups:
            for process in self.running.pop(group):
                self.database.stop_process(process)

    def replace_disk(self, group):
        self.kill(group)
        self.disks[group].exists = lambda: False
        self.disks[group] = Disk()
        self.start(group)

    async def wait(self, seconds):
        await self.clock.sleep(seconds)
        self.database.catch_up()

    async def fdbcli(self, commands, timeout=5):
        return await fdbcli.run(self.database, commands, timeout)

    def status(self):
        return json.loads(json.dumps(status.render(self.database)))
