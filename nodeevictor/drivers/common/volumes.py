"""Which of a pod's volumes hold its database's data, by where the database writes. Does no I/O.

The first of these rules that fits a volume decides:

1. It has the database's directory, by a variable such as `PGDATA` or by the usual layout: data.
2. It is neither a claim nor a host path, or every mount is read-only: no data.
3. It is a socket, a character device, or part of the node's own system: no data.
4. It looks incidental: data only if no other volume has any. Such a volume is one that nothing
   mounts, or one that is no claim and that a webhook added, that only an init container writes
   to, that is a single file, or that is for logs or temporary files.
5. Any other claim or host path: data.
"""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nodeevictor.kube.objects import (
    DATA_VARIABLES,
    Container,
    HostPath,
    Mount,
    PodSpec,
    PodVolume,
)


class DataDirectory(PodVolume, frozen=True):
    """A volume that is known to hold the database's files. Other volumes only might."""


SCRATCH = PodVolume(name="the container's own file system")
_NOT_FILES = {"Socket": "a socket", "CharDevice": "a device"}
_SYSTEM_PATHS = (
    *("/proc", "/sys", "/run", "/var/run", "/lib/modules", "/usr/share/zoneinfo"),
    *("/etc/localtime", "/etc/timezone", "/etc/hosts", "/etc/machine-id", "/etc/ssl", "/etc/pki"),
    *("/dev/log", "/dev/shm", "/dev/hugepages"),
)
_DISKS_UNDER_RUN = ("/run/media", "/run/mnt", "/run/desktop")
_LOGS_AND_SCRATCH = ("/var/log", "/var/crash", "/tmp", "/var/tmp")


@dataclass(frozen=True, slots=True)
class Layout:
    """The places in its container where a kind of database keeps its files."""

    defaults: tuple[str, ...] = ()  # of the data directory, unless a variable names it
    others: tuple[str, ...] = ()  # such as that of its write-ahead log
    words: tuple[str, ...] = ("data",)  # in the path of an emptyDir that may have the directory
    named: tuple[str, ...] = ()  # the only volumes with data, where the policy lists them
    always_has_data: bool = True  # with no volume for it, it is in the container


WORKLOAD = Layout(always_has_data=False)


@dataclass(frozen=True, slots=True)
class Use:
    """The conclusion on whether one volume holds data, with the reason."""

    volume: PodVolume
    holds_data: bool
    reason: str  # a clause about the volume


def data_volumes(
    spec: PodSpec, layout: Layout, template: PodSpec | None = None
) -> tuple[PodVolume, ...]:
    """Return the pod's volumes that hold the database's data."""
    return tuple(use.volume for use in uses(spec, layout, template) if use.holds_data)


def as_data_directory(volume: PodVolume) -> DataDirectory:
    """Return the same volume, marked as known to hold the database's files."""
    return DataDirectory(**{name: getattr(volume, name) for name in volume.__struct_fields__})


def uses(spec: PodSpec, layout: Layout, template: PodSpec | None = None) -> list[Use]:
    """Return a conclusion for each claim, each host path, and any other volume with data.

    `template` is the spec that the pod was made from.
    """
    if layout.named:
        return _named_uses(spec, layout.named)
    directories = _directories(spec, layout)
    known = [
        Use(as_data_directory(each), True, f"the database writes to {directories[each.name]}")
        for each in (*spec.volumes, SCRATCH)
        if each.name in directories
    ]
    others = [v for v in spec.volumes if v.is_persistent_kind and v.name not in directories]
    unwritten = {each.name: _why_no_data(each, spec) for each in others}
    incidental = {each.name: _why_incidental(each, spec, template, bool(known)) for each in others}
    # What looks like a log or an agent's folder may be the data, where nothing else can be.
    has_data = known or any(not (unwritten[name] or incidental[name]) for name in unwritten)
    found = known + [
        Use(each, not why, why or "the database may write to it")
        for each in others
        for why in [unwritten[each.name] or (incidental[each.name] if has_data else "")]
    ]
    if layout.defaults and not known:
        reason = "the data directory was not found, and may be here"
        found += [
            Use(each, True, reason) for each in spec.volumes if _may_be_data(each, spec, layout)
        ]
    if layout.always_has_data and not any(use.holds_data for use in found):
        found.append(Use(SCRATCH, True, "no volume takes what the database writes"))
    return found


def _named_uses(spec: PodSpec, named: tuple[str, ...]) -> list[Use]:
    if missing := sorted(set(named) - {each.name for each in spec.volumes}):
        reason = f"the pod has no volume {missing[0]}, so the data could be anywhere"
        lasting = (each for each in spec.volumes if each.is_persistent_kind)
        return [Use(each, True, reason) for each in (*lasting, SCRATCH)]
    return [
        Use(as_data_directory(each), True, "the policy lists it")
        if each.name in named
        else Use(each, False, "the policy does not list it")
        for each in spec.volumes
        if each.name in named or each.is_persistent_kind
    ]


def _directories(spec: PodSpec, layout: Layout) -> dict[str, str]:
    """By the name of a volume, a directory of the database's that is on it."""
    lasting = {each.name for each in spec.volumes if each.is_persistent_kind}
    found: dict[str, str] = {}
    unmounted: dict[str, str] = {}
    for container in spec.containers:
        for variable, path in _named_directories(container):
            covering = _covering(container, path)
            found |= {m.name: path for m in covering if not m.read_only}
            if not (covering or any(m.name in lasting for m in _beneath(container, path))):
                unmounted[variable] = path
    # A sidecar is often given the database's variables, and none of its volumes.
    for container in spec.containers:
        for variable, path in _named_directories(container):
            if _covering(container, path) or _beneath(container, path):
                unmounted.pop(variable, None)
    # A volume beneath the data directory may hold backups, so it is only one that may hold data.
    exact = [
        path
        for path in layout.defaults
        for mount in (m for each in spec.containers for m in _covering(each, path))
        if _is_within(mount.mount_path, [path])
    ]
    defaults = () if found else exact or layout.defaults
    for container in spec.containers:
        for path in (*defaults, *layout.others):
            beneath = _beneath(container, path) if path in layout.others else ()
            for mount in (*_covering(container, path), *beneath):
                # An emptyDir round the directory is likelier a home folder than the data's place.
                is_around = not _is_within(mount.mount_path, [path])
                if not mount.read_only and (mount.name in lasting or not is_around):
                    found.setdefault(mount.name, mount.mount_path)
    literal = [path for path in unmounted.values() if "$(" not in path]
    if literal and not found:
        found[SCRATCH.name] = literal[0]
    return found


def _named_directories(container: Container) -> Iterator[tuple[str, str]]:
    for variable in container.env:
        if variable.name in DATA_VARIABLES:
            paths = (each.strip() for each in variable.value.split(","))
            yield from ((variable.name, path) for path in paths if path.startswith("/"))


def _covering(container: Container, path: str) -> list[Mount]:
    """The mount that has the path, if there is one."""
    mounts = (each for each in container.volume_mounts if _is_within(path, [each.mount_path]))
    return sorted(mounts, key=lambda each: len(_normal(each.mount_path)))[-1:]


def _beneath(container: Container, path: str) -> list[Mount]:
    return [each for each in container.volume_mounts if _is_within(each.mount_path, [path])]


def _may_be_data(volume: PodVolume, spec: PodSpec, layout: Layout) -> bool:
    paths = (each.mount_path for each in _mounts(volume, spec.containers) if not each.read_only)
    return volume.empty_dir is not None and any(w in path for path in paths for w in layout.words)


def _why_no_data(volume: PodVolume, spec: PodSpec) -> str:
    """Empty if the volume can hold data at all."""
    if volume.host_path and (why := _why_no_files(volume.host_path)):
        return why
    everyone = (*spec.containers, *spec.init_containers)
    mounts = _mounts(volume, everyone)
    return "it is mounted read-only" if mounts and all(each.read_only for each in mounts) else ""


def _why_no_files(source: HostPath) -> str:
    if source.type in _NOT_FILES:
        return f"it is {_NOT_FILES[source.type]}"
    is_system = _is_within(source.path, _SYSTEM_PATHS) and not _is_within(
        source.path, _DISKS_UNDER_RUN
    )
    return f"{source.path} belongs to the node's own system" if is_system else ""


def _why_incidental(
    volume: PodVolume, spec: PodSpec, template: PodSpec | None, is_located: bool
) -> str:
    """Why a volume holds no data, given that another does. Empty if it may."""
    everyone = (*spec.containers, *spec.init_containers)
    if not everyone or any(d.name == volume.name for c in everyone for d in c.volume_devices):
        return ""
    if not _mounts(volume, everyone):
        return "no container mounts it"
    if volume.persistent_volume_claim:
        return ""
    if template and all(each.name != volume.name for each in template.volumes):
        return "a webhook added it to the pod"
    if volume.host_path and volume.host_path.type in ("File", "FileOrCreate"):
        return "it is a single file"
    if volume.ephemeral and is_located:
        return "it is made afresh for each pod, and the data is elsewhere"
    running = (*spec.containers, *(c for c in spec.init_containers if c.restart_policy == "Always"))
    paths = [each.mount_path for each in _mounts(volume, running) if not each.read_only]
    if not paths:
        return "only an init container writes to it"
    # Kafka keeps its data in /tmp/kafka-logs, so for a host path only the node's side counts.
    places = [volume.host_path.path] if volume.host_path else paths
    if all(_is_within(each, _LOGS_AND_SCRATCH) for each in places):
        return "it takes logs or temporary files"
    return ""


def _mounts(volume: PodVolume, containers: Iterable[Container]) -> list[Mount]:
    return [m for each in containers for m in each.volume_mounts if m.name == volume.name]


def _is_within(path: str, directories: Iterable[str]) -> bool:
    return _normal(path).startswith(tuple(map(_normal, directories)))


def _normal(path: str) -> str:
    """With one slash at each end."""
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"
