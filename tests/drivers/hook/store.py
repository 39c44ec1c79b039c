"""A small sharded store with a hook in each member, so that Exclusion moves real files.

Its catalogue is in this process. Each shard has two copies, in the members' folders.
"""

import base64
import shutil

from aiohttp import web

from nodeevictor.lab.machines.images import IdleContainer

IMAGE = "lab/store"
COPIES = 2
SHARDS = {f"shard-{n}": bytes([n]) * 1024 for n in range(6)}
USERNAME, PASSWORD = "nodeevictor", "open-sesame"
AUTHORIZATION = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()


class Store:
    def __init__(self, names, port=0):
        self.names, self.port = list(names), port
        self.leader = self.names[0]
        self.disks = {}  # of the members that run
        self.holders = {shard: set() for shard in SHARDS}
        self.moves = {}
        self.copied = 0
        self.may_copy = float("inf")  # how many more shards
        self.irreversible = False
        self.authorization = AUTHORIZATION
        self.calls = []  # (member, call, body, Authorization)
        self.tampering = {}  # member: async (state) -> a state or a whole response

    def fill(self):
        for n, (shard, content) in enumerate(SHARDS.items()):
            for name in (self.names[(n + k) % len(self.names)] for k in range(COPIES)):
                (self.disks[name] / shard).write_bytes(content)
                self.holders[shard].add(name)

    def on_disk(self, name):
        return {file.name: file.read_bytes() for file in self.disks[name].iterdir()}

    def read_back(self):
        return {k: v for name in self.disks for k, v in self.on_disk(name).items()}

    def orders(self, call):
        return [body for _, kind, body, _ in self.calls if kind == call]

    async def start(self, launch):
        """As an image of the lab."""
        member = StoreMember(self, launch.pod.name, launch.pod.uid)
        await member.start(launch.ip, (launch.root / "data").resolve())
        return member

    def state(self):
        self._heal()
        if self.leader not in self.disks:
            self.leader = min(self.disks)
        return {
            "database": "store-1",
            "strategies": ["Maintenance", "Exclusion", "Rebuild"],
            "maxDown": COPIES - 1,
            "minMembers": COPIES,
            "leader": self.leader,
            "members": [self._member(name) for name in self.names],
            "moves": [self._move(move) for move in self.moves.values()],
        }

    def prepare(self, order):
        self.moves[order["id"]] = {key: order[key] for key in ("id", "member", "strategy")}
        if self.leader == order["member"]:
            self.leader = order["successors"][0]

    def finish(self, order):
        move = self.moves.get(order["id"])
        if move and self._move(move).get("final") and self._bytes(move["member"]):
            return "it cannot be undone"
        self.moves.pop(order["id"], None)
        return None

    def _under(self, strategy):
        return {move["member"] for move in self.moves.values() if move["strategy"] == strategy}

    def _bytes(self, name):
        return sum(len(SHARDS[shard]) for shard, names in self.holders.items() if name in names)

    def _member(self, name):
        serves = name in self.disks
        spare = not self._bytes(name) and (not serves or name in self._under("Exclusion"))
        state = "Retired" if spare else "Up" if serves else "Down"
        return {"name": name, "state": state, "dataBytes": self._bytes(name)}

    def _move(self, move):
        if move["strategy"] != "Exclusion":
            return move | {"ready": True}
        left = self._bytes(move["member"])
        return move | {"ready": not left, "bytesLeft": left, "final": self.irreversible}

    def _heal(self):
        open_disks = self.disks.keys() - self._under("Exclusion")
        for shard, holders in self.holders.items():
            kept = holders & (open_disks | self._under("Maintenance"))
            sources, targets = holders & self.disks.keys(), open_disks - holders
            if len(kept) < COPIES and sources and targets and self.may_copy:
                target = min(targets)
                shutil.copy(self.disks[min(sources)] / shard, self.disks[target])
                self.copied, self.may_copy = self.copied + 1, self.may_copy - 1
                kept.add(target)
            if len(kept) >= COPIES:
                for name in sources - kept:
                    (self.disks[name] / shard).unlink()
                self.holders[shard] = kept


class StoreMember(IdleContainer):
    def __init__(self, store, name, uid):
        super().__init__()
        self.store, self.name, self.uid = store, name, uid

    async def start(self, address, disk, tls=None):
        app = web.Application()
        app.router.add_get("/nodeevictor/v1/state", self._state)
        app.router.add_post("/nodeevictor/v1/{call:prepare|finish}", self._order)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, address, self.store.port, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]
        self.store.disks[self.name] = disk
        for shard, holders in self.store.holders.items():
            if not (disk / shard).exists():
                holders.discard(self.name)

    async def kill(self):
        if self._runner:
            runner, self._runner = self._runner, None
            del self.store.disks[self.name]
            await runner.cleanup()
        await super().kill()

    async def _state(self, request):
        self.store.calls.append((self.name, "state", None, request.headers.get("Authorization")))
        answer = {"version": 1, "nonce": request.query["nonce"], "ageSeconds": 0}
        answer |= {"pod": self.name, "podUid": self.uid, **self.store.state()}
        if tamper := self.store.tampering.get(self.name):
            answer = await tamper(answer)
        return web.json_response(answer) if isinstance(answer, dict) else answer

    async def _order(self, request):
        call, order = request.match_info["call"], await request.json()
        authorization = request.headers.get("Authorization")
        self.store.calls.append((self.name, call, order, authorization))
        if self.store.authorization not in (None, authorization):
            return refuse(401, "wrong credentials")
        if not self.is_for_me(order):
            return refuse(409, "this is for another pod")
        error = getattr(self.store, call)(order)
        return refuse(409, error) if error else web.json_response({})

    def is_for_me(self, order):
        return order["podUid"] == self.uid


def refuse(status, error):
    return web.json_response({"version": 1, "error": error}, status=status)
