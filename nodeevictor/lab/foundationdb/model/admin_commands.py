"""fdbcli's commands that manage the cluster."""

import json
import re

from nodeevictor.lab.foundationdb.model import status
from nodeevictor.lab.foundationdb.model.database import names_of
from nodeevictor.lab.foundationdb.model.distribution import IGNORE_FAILURES
from nodeevictor.lab.foundationdb.model.parts import new_id
from nodeevictor.lab.foundationdb.model.session import CommandError, Session
from nodeevictor.lab.foundationdb.redundancy import MODES

_STATUS_PATIENCE = 5
_FULLEST_AFTER_EXCLUSION = 0.9
_EXCLUDABLE = re.compile(r"locality_\w+:.+|\d+(\.\d+){3}(:\d+)?")


class AdminCommands:
    def __init__(self, session: Session):
        self._session = session
        self._database = session.database

    async def status(self, *words: bytes) -> None:
        if words != (b"json",):
            raise self._session.usage("status json")
        database = self._database
        gives_up_at = database.now + _STATUS_PATIENCE
        await self._session.wait_for(lambda: database.is_available or database.now >= gives_up_at)
        self._session.say(json.dumps(status.render(database), sort_keys=True))

    async def configure(self, *words: bytes) -> None:
        if len(words) < 2 or words[0] != b"new" or _text(words[1]) not in MODES:
            raise self._session.usage(f"configure new <{'|'.join(MODES)}> ssd")
        await self._session.wait_for(lambda: self._database.has_quorum)
        if self._database.is_configured:
            raise CommandError(
                "ERROR: Database already exists! To change configuration, don't say `new'"
            )
        self._database.configure(MODES[_text(words[1])])
        self._session.say("Database created")

    async def coordinators(self, *words: bytes) -> None:
        database, addresses = self._database, list(map(_text, words))
        if not addresses:
            raise self._session.usage("coordinators <ADDRESS>+")
        await self._session.wait_available()
        if not all(map(database.running_at, addresses)):
            raise CommandError("ERROR: One of the specified coordinators is unreachable")
        description = database.connection_string.partition(":")[0]
        database.connection_string = f"{description}:{new_id()}@{','.join(addresses)}"
        database.transactions.interrupt(database.now)
        await self._session.wait_available()
        self._session.say("Coordination state changed")

    async def maintenance(self, *words: bytes) -> None:
        is_on = len(words) == 3 and words[0] == b"on" and re.fullmatch(rb"\d+(\.\d*)?", words[2])
        if words and not is_on and words != (b"off",):
            raise self._session.usage("maintenance [on|off] [ZONEID] [SECONDS]")
        await self._session.wait_available()
        if not words:
            self._session.say(self._describe_maintenance())
        elif self._database.distributor.healthy_zone == IGNORE_FAILURES:
            raise CommandError(
                "ERROR: Maintenance mode cannot be used while data distribution is disabled for "
                "storage server failures. Use 'datadistribution on' to reenable data distribution."
            )
        elif is_on:
            self._database.set_maintenance(_text(words[1]), float(words[2]))
        else:
            self._database.set_maintenance(None)

    async def datadistribution(self, *words: bytes) -> None:
        await self._session.wait_available()
        match list(map(_text, words)):
            case ["on" | "off" as state]:
                self._database.distributor.is_enabled = state == "on"
                self._session.say(f"Data distribution is turned {state}.")
            case ["enable" | "disable" as verb, "ssfailure"]:
                self._database.set_maintenance(IGNORE_FAILURES if verb == "disable" else None)
                self._session.say(f"Data distribution is {verb}d for storage server failures.")
            case _:
                raise self._session.usage("datadistribution <on|off|<disable|enable> ssfailure>")

    async def exclude(self, *words: bytes) -> None:
        await self._session.wait_available()
        if not words:
            self._list_exclusions()
            return
        if not (names := self._names([w for w in words if w not in (b"no_wait", b"FORCE")])):
            return
        if b"FORCE" not in words:
            self._check_space(self._database.exclusions | names)
        self._database.exclusions |= names
        if b"no_wait" not in words:
            self._session.say(
                "Waiting for state to be removed from all excluded servers. This may take a while.",
                "(Interrupting this wait with CTRL+C will not cancel the data movement.)",
            )
            await self._session.wait_for(lambda: not self._still_in_use(names))
        self._report_exclusions(names)

    async def include(self, *words: bytes) -> None:
        if not words:
            raise self._session.usage("include all|[<ADDRESS...>] [locality_<KEY>:<VALUE>]")
        await self._session.wait_available()
        exclusions = self._database.exclusions
        exclusions -= set(exclusions) if words == (b"all",) else self._names(list(words))

    def _names(self, words: list[bytes]) -> set[str]:
        """None at all if one is bad. The real fdbcli exits 0 all the same."""
        for name in map(_text, words):
            if not _EXCLUDABLE.fullmatch(name):
                self._session.warn(
                    f"ERROR: '{name}' is neither a valid network endpoint address nor a locality"
                )
                return set()
        return set(map(_text, words))

    def _describe_maintenance(self) -> str:
        database = self._database
        if database.distributor.healthy_zone == IGNORE_FAILURES:
            return (
                "Data distribution has been disabled for all storage server failures in this "
                "cluster and thus maintenance mode is not active."
            )
        if (zone := database.maintenance_zone) is None:
            return "No ongoing maintenance."
        left = int(database.maintenance_ends - database.clock.now())
        return f"Maintenance for zone {zone} will continue for {left} seconds."

    def _list_exclusions(self) -> None:
        if not (names := sorted(self._database.exclusions)):
            self._session.say(
                "There are currently no servers or localities excluded from the database.",
                "To learn how to exclude a server, type `help exclude'.",
            )
            return
        self._session.say(
            f"There are currently {len(names)} servers or localities being excluded from the "
            "database:",
            *(f"  {name}" for name in names),
            "To find out whether it is safe to remove one or more of these",
            "servers from the cluster, type `exclude <addresses>'.",
            "To return one of these servers to the cluster, type `include <addresses>'.",
            "",
            "There are currently 0 servers or localities marked as failed in the database:",
        )

    def _check_space(self, exclusions: set[str]) -> None:
        """As the server does: a disk's free space counts once for each process on it."""
        distributor = self._database.distributor
        load, used = distributor.load(), distributor.disk_use()
        running = [server for server in distributor.servers if server.is_up]
        room = sum(
            load[server] + server.process.disk.capacity - used[server.process.disk]
            for server in running
            if exclusions.isdisjoint(names_of(server.process.server))
        )
        if not room or sum(load[server] for server in running) > _FULLEST_AFTER_EXCLUSION * room:
            raise CommandError(
                "ERROR: This exclude may cause the total free space in the cluster to drop below "
                "10%.\nType `exclude FORCE <ADDRESS...>' to exclude without checking free space."
            )

    def _still_in_use(self, names: set[str]) -> set[str]:
        roles = (*self._database.distributor.servers, *self._database.transactions.logs)
        servers = [role.process.server for role in roles]
        return {server.address for server in servers if names & names_of(server)}

    def _report_exclusions(self, names: set[str]) -> None:
        in_use = self._still_in_use(names)
        running = [process.server for process in self._database.processes if process.is_running]
        for address in sorted(in_use | {s.address for s in running if names & names_of(s)}):
            if address in in_use:
                self._session.warn(
                    f"  {address}  ---- WARNING: Exclusion in progress! It is not safe to remove "
                    "this process from the cluster"
                )
            else:
                self._session.say(
                    f"  {address}  ---- Successfully excluded. It is now safe to remove this "
                    "process from the cluster."
                )
        for name in sorted(names.difference(*map(names_of, running))):
            if name.startswith("locality_"):
                self._session.warn(
                    f"  {name}  ---- WARNING: Currently no servers found with this locality match! "
                    "Be sure that you excluded the correct locality."
                )


def _text(word: bytes) -> str:
    return word.decode(errors="replace")
