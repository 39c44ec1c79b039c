"""Describes the volumes of a hook's pods. `init` proposes no hook, since users write their own."""

from collections.abc import Mapping
from typing import Any

from nodeevictor.drivers.common.discovery import Discovery, Owners, uses_by_layout
from nodeevictor.drivers.common.volumes import Layout, Use
from nodeevictor.kube.objects import Pod


def _volume_uses(pod: Pod, section: Mapping[str, Any], owners: Owners) -> list[Use]:
    layout = Layout(named=tuple(section.get("volumes") or ()))
    return uses_by_layout(layout)(pod, section, owners)


DISCOVERY = Discovery(volume_uses=_volume_uses)
