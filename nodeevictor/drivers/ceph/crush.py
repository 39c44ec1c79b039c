"""Reads the CRUSH map: OSDs' weights and zones, and where a rule puts copies. Does no I/O."""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from nodeevictor.drivers.ceph.responses import Bucket, CrushMap, Pool, Step
from nodeevictor.drivers.common.contract import DriverError

HOST = "host"
_DEVICE = "osd"
_SHADOW = "~"  # in the name of a bucket's copy for one device class
_DEEPEST = 32


@dataclass(frozen=True, slots=True)
class Choice:
    """The part of a rule from one `take` to its `emit`."""

    root: int
    steps: tuple[Step, ...]


class Crush:
    """The CRUSH map, indexed by OSD and by rule."""

    def __init__(self, dump: CrushMap):
        self._buckets = {bucket.id: bucket for bucket in dump.buckets}
        self._rules = {rule.rule_id: tuple(_choices(rule.steps)) for rule in dump.rules}
        self._classes = {device.id: device.device_class for device in dump.devices}
        self._levels = {bucket.type_name: bucket.type_id for bucket in dump.buckets}
        self._parents: dict[int, Bucket] = {}
        self._weights: dict[int, int] = {}
        self._below: dict[int, frozenset[int]] = {}
        for bucket in dump.buckets:
            self._collect(bucket.id, 0)
            for item in bucket.items if _SHADOW not in bucket.name else ():
                self._parents.setdefault(item.id, bucket)
                self._weights[item.id] = max(item.weight, self._weights.get(item.id, 0))

    def weight(self, osd: int) -> int:
        """Return the OSD's CRUSH weight, or 0 if it has none."""
        return self._weights.get(osd, 0)

    def device_class(self, osd: int) -> str:
        """Return the OSD's device class, or an empty string."""
        return self._classes.get(osd, "")

    def ancestors(self, osd: int) -> Iterator[Bucket]:
        """Yield the buckets above an OSD, the nearest first."""
        parent = self._parents.get(osd)
        while parent:
            yield parent
            parent = self._parents.get(parent.id)

    def domain_type(self, pools: Iterable[Pool]) -> str:
        """Return the narrowest bucket type by which any pool separates its copies, as Rook does.

        It is never narrower than a host.
        """
        used = {c.steps[0].type for pool in pools for c in self.choices(pool) if c.steps}
        narrowest = min(sorted(used), key=lambda kind: self._levels.get(kind, 0), default=HOST)
        return HOST if narrowest == _DEVICE else narrowest

    def zone(self, osd: int, domain_type: str) -> str | None:
        """Return the OSD's bucket of this type, or its host if it has no such bucket."""
        above = {bucket.type_name: bucket.name for bucket in self.ancestors(osd)}
        return above.get(domain_type) or above.get(HOST)

    def sites(self, pool: Pool, osds: Iterable[int]) -> int:
        """How many sites of a stretched pool these OSDs are in."""
        above = (bucket for osd in osds for bucket in self.ancestors(osd))
        return len({bucket.id for bucket in above if bucket.type_id == pool.site_type})

    def choices(self, pool: Pool) -> tuple[Choice, ...]:
        """Return the parts of the pool's CRUSH rule."""
        return self._rules.get(pool.crush_rule, ())

    def osds_under(self, item: int) -> frozenset[int]:
        """Return the OSDs below a bucket, or the item itself if it is an OSD."""
        return frozenset({item}) if item >= 0 else self._below.get(item, frozenset())

    def reach(self, pool: Pool) -> frozenset[int]:
        """Return every OSD below the roots of the pool's rule."""
        return frozenset().union(*(self.osds_under(c.root) for c in self.choices(pool)))

    def domains(self, pool: Pool) -> list[frozenset[int]]:
        """The OSDs of each of the pool's own failure domains."""
        return [
            self.osds_under(item)
            for choice in self.choices(pool)
            if choice.steps
            for item in self._of_type(choice.root, choice.steps[0].type)
        ]

    def places(self, pool: Pool, osds: Set[int]) -> int:
        """How many copies the pool's rule is sure to keep apart on these OSDs alone."""
        return sum(self._places(c.root, c.steps, pool.size, osds) for c in self.choices(pool))

    def _places(self, item: int, steps: Sequence[Step], size: int, osds: Set[int]) -> int:
        if not steps:
            return int(not osds.isdisjoint(self.osds_under(item)))
        step = steps[0]
        each = [self._places(n, steps[1:], size, osds) for n in self._of_type(item, step.type)]
        wanted = step.num if step.num > 0 else max(0, size + step.num)
        # Only choosemsr backtracks. The others stay with a bucket that has too few places.
        return sum(sorted(filter(None, each), reverse=step.op == "choosemsr")[:wanted])

    def _of_type(self, item: int, kind: str) -> Iterator[int]:
        bucket = self._buckets.get(item)
        if (bucket.type_name if bucket else _DEVICE) == kind:
            yield item
        elif bucket:
            for child in bucket.items:
                yield from self._of_type(child.id, kind)

    def _collect(self, item: int, depth: int) -> frozenset[int]:
        if depth > _DEEPEST:
            raise DriverError("the CRUSH map has a loop")
        if item in self._buckets and item not in self._below:
            parts = [self._collect(child.id, depth + 1) for child in self._buckets[item].items]
            self._below[item] = frozenset().union(*parts)
        return self.osds_under(item)


def _choices(steps: Sequence[Step]) -> Iterator[Choice]:
    root, chosen = 0, list[Step]()
    for step in steps:
        if step.op == "take":
            root, chosen = step.item, []
        elif step.op.startswith("choose"):
            chosen.append(step)
        elif step.op == "emit":
            yield Choice(root, tuple(chosen))
