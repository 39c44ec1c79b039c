"""Binds the annotations `intent: reboot` and `force-release` to one drain of one node.

Both let data go with less evidence, so one that is left over must not serve the next drain. A
node does not say when an annotation was set. An annotation therefore counts only if a replica saw
it being set, and the leader records that on the node, for the replicas that start later.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from nodeevictor.cluster.signals import DrainSignals
from nodeevictor.kube.objects import Node
from nodeevictor.model import names
from nodeevictor.model.annotations import Annotations
from nodeevictor.model.clock import Clock
from nodeevictor.model.drain_state import Stored
from nodeevictor.model.units import Seconds, format_duration

DRAIN_ENDED = "its drain has ended"
UNSEEN = "it was set while the daemon was not watching, and may be left from an earlier drain"
_UNPROVEN = "the daemon was not watching for a while, and its drain may have ended then"
_LIFETIMES = {names.INTENT: 24 * 3600.0, names.FORCE_RELEASE: 3600.0}
_FORCE_WAITS_FOR_A_MARK = 600.0
_CLOCKS_DIFFER = 60.0


class Sighting(Stored, frozen=True, kw_only=True):
    """The state of a node when an annotation was set on it, and the drain that the annotation
    serves.
    """

    value: str
    at: Seconds
    node_uid: str
    boot_id: str = ""
    cordoned_at: str | None = None  # None until a mark comes, and empty if the mark has no time


class SingleUseAnnotations:
    """Tracks, for each node, whether its `intent` and `force-release` still count."""

    def __init__(self, clock: Clock):
        self._clock = clock
        self._sightings: dict[str, dict[str, Sighting]] = {}  # by node and annotation
        self._ended: dict[tuple[str, str], str] = {}  # by the same, why it no longer counts

    @property
    def nodes(self) -> list[str]:
        """The names of the nodes that have either annotation, or the daemon's record of one."""
        return sorted(self._sightings)

    def forget(self, name: str) -> None:
        """Drop all that is known of a node's annotations."""
        for key in self._sightings.pop(name, ()):
            self._ended.pop((name, key), None)

    def observe(self, node: Node, signals: DrainSignals, *, is_watching: bool) -> None:
        """Take in a new version of a node. Unless `is_watching`, earlier ones were missed."""
        name, values = node.metadata.name, _values(signals.annotations)
        known = self._sightings.get(name, {})
        ended = {key: self._ended[name, key] for key in known if (name, key) in self._ended}
        self.forget(name)
        if values or names.SEEN in node.metadata.annotations:
            self._sightings[name] = {}
        for key, value in values.items():
            sighting, why = known.get(key), ended.get(key, "")
            if sighting is None or sighting.value != value:
                sighting = Sighting(
                    value=value, at=self._clock(), node_uid=node.metadata.uid, boot_id=node.boot_id
                )
                why = "" if is_watching else UNSEEN
            recorded = _recorded(node).get(key)
            if recorded and (recorded.value, recorded.node_uid) == (value, node.metadata.uid):
                if why == UNSEEN:
                    sighting, why = recorded, ""
                elif 0 < sighting.at - recorded.at < _CLOCKS_DIFFER:
                    # Another replica saw it first. Two leaders would each keep writing their time.
                    sighting = replace(sighting, at=recorded.at)
            if not (why or is_watching or _outlasts_a_gap(key, sighting)):
                why = _UNPROVEN
            why = why or self._why_over(key, sighting, node, signals)
            if why:
                self._ended[name, key] = why
            elif signals.is_marked:
                sighting = replace(sighting, cordoned_at=node.cordoned_at)
            self._sightings[name][key] = sighting

    def end(self, name: str, key: str, why: str) -> None:
        """Make a node's annotation stop counting, for the given cause."""
        if key in self._sightings.get(name, ()):
            self._ended.setdefault((name, key), why)

    def in_force(self, node: Node, signals: DrainSignals) -> DrainSignals:
        """Return the signals without the annotations that no longer count.

        `node` may be newer than the cache.
        """
        name, annotations = node.metadata.name, signals.annotations
        for key, value in _values(annotations).items():
            seen = self._sightings.get(name, {}).get(key)
            if (
                seen is None
                or (seen.value, seen.node_uid) != (value, node.metadata.uid)
                or (name, key) in self._ended
                or self._why_over(key, seen, node, signals)
            ):
                is_intent = key == names.INTENT
                annotations = replace(
                    annotations, **({"reboots": False} if is_intent else {"force_release": None})
                )
            elif key == names.INTENT and seen.boot_id != node.boot_id:
                annotations = replace(annotations, rebooted=True)
        return (
            signals
            if annotations is signals.annotations
            else replace(signals, annotations=annotations)
        )

    def ended_on(self, name: str) -> dict[str, str]:
        """Return the annotations to take off a node, each with the cause."""
        keys = self._sightings.get(name, ())
        return {key: self._ended[name, key] for key in keys if (name, key) in self._ended}

    def record_of(self, name: str) -> str | None:
        """Return the value that the node's annotation `seen` should have, or None."""
        sightings = self._sightings.get(name, {})
        lasting = {key: each for key, each in sightings.items() if (name, key) not in self._ended}
        return msgspec.json.encode(lasting).decode() if lasting else None

    def _why_over(self, key: str, seen: Sighting, node: Node, signals: DrainSignals) -> str:
        has_begun = seen.cordoned_at is not None
        if has_begun and not (signals.is_marked and seen.cordoned_at in ("", node.cordoned_at)):
            return DRAIN_ENDED
        # After the reboot that it announced, an intent still keeps the database in maintenance.
        if seen.boot_id != node.boot_id and not (key == names.INTENT and has_begun):
            return "the node has rebooted since it was set"
        lifetime = _LIFETIMES[key]
        if key == names.FORCE_RELEASE and not has_begun:
            lifetime = _FORCE_WAITS_FOR_A_MARK
        if not -_CLOCKS_DIFFER <= self._clock() - seen.at <= lifetime:
            return f"it was set more than {format_duration(lifetime)} ago"
        return ""


def _values(annotations: Annotations) -> dict[str, str]:
    values = {names.INTENT: "reboot" if annotations.reboots else None}
    values[names.FORCE_RELEASE] = annotations.force_release
    return {key: value for key, value in values.items() if value}


def _outlasts_a_gap(key: str, seen: Sighting) -> bool:
    """Whether the node itself would show that the annotation's drain ended during a gap."""
    # An intent that still waits for its drain has served none, or the boot ID would differ.
    return key == names.INTENT if seen.cordoned_at is None else bool(seen.cordoned_at)


def _recorded(node: Node) -> Mapping[str, Sighting]:
    try:
        text = node.metadata.annotations.get(names.SEEN, "{}")
        return msgspec.json.decode(text, type=dict[str, Sighting])
    except (msgspec.DecodeError, RecursionError):
        return {}
