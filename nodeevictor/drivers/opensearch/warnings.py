"""Warnings about what a drain would run into, given before any drain begins. Does no I/O."""

from collections.abc import Collection, Iterator

from nodeevictor.drivers.common.quoting import plain
from nodeevictor.drivers.opensearch.cluster_state import ClusterState
from nodeevictor.drivers.opensearch.constraints import may_be_unavailable
from nodeevictor.drivers.opensearch.settings import EXCLUDE_ID, NOTE, Settings
from nodeevictor.model.units import format_names


def about_indices(cluster_state: ClusterState, patterns: Collection[str]) -> Iterator[str]:
    """Yield a warning about the indices that have no replica."""
    lone = {shard.index for shard in cluster_state.shards if shard.wanted == 1}
    allowed = {index for index in lone if may_be_unavailable(index, patterns)}
    for indices, effect in (
        (lone - allowed, "its node can leave only by Exclusion"),
        (allowed, "it is unavailable while its node restarts, as the policy allows"),
    ):
        if indices:
            yield f"{format_names(map(plain, indices))} has no replica, so {effect}"


def about_settings(settings: Settings, idle: Collection[str]) -> Iterator[str]:
    """Yield a warning about each setting that may be left over.

    `idle` are the members with no move.
    """
    for key in sorted({*settings.exclusions(), EXCLUDE_ID}):
        if settings.scope_of(key) == "transient":
            effect = "overrides our exclusions" if key == EXCLUDE_ID else "may be left over"
            yield f"{plain(settings.describe(key))} {effect}"
    for node_id, member in sorted(settings.note.excluded.items()):
        if member in idle and settings.excludes_id(node_id):  # as when a policy was forced away
            yield f"our entry {plain(node_id)} for {member} is left in {EXCLUDE_ID}: remove it"
    note = settings.note
    if note.restarting and not note.excluded and all(each in idle for each in note.restarting):
        yield f"our note of a restart is left in the setting {NOTE}: set it to null"
