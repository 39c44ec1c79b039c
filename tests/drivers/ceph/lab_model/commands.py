"""The model's `ceph`. The manager's commands follow Ceph's own source, flaws included."""

import msgspec

from nodeevictor.kube.client import Json
from tests.drivers.ceph.lab_model.cluster import Model

Output = tuple[int, bytes, bytes]
TIMED_OUT: Output = (124, b"", b"")
_FOR_THE_MANAGER = ("pg dump", "osd ok-to-stop", "osd safe-to-destroy")
_TYPES = {"host": 1, "zone": 9, "root": 11}


def run(model: Model, command: str) -> Output:
    if not model.has_quorum or (command.startswith(_FOR_THE_MANAGER) and not model.has_manager):
        return TIMED_OUT
    match command.split():
        case ["osd", "dump"]:
            return _json(_osd_dump(model))
        case ["osd", "crush", "dump"]:
            return _json(_crush_dump(model))
        case ["quorum_status"]:
            return _json(_quorum_status(model))
        case ["pg", "dump", "osds", "pgs_brief"]:
            return _json(_statistics(model))
        case ["osd", "ok-to-stop", *ids]:
            return _ok_to_stop(model, set(map(int, ids)))
        case ["osd", "safe-to-destroy", *ids]:
            return _safe_to_destroy(model, set(map(int, ids)))
        case ["osd", "set-group" | "unset-group" as verb, flag, *names]:
            for osd in filter(None, (model.osds.get(int(name[4:])) for name in names)):
                (osd.flags.add if verb == "set-group" else osd.flags.discard)(flag)
            return 0, b"", b""
        case ["osd", "crush", "reweight", name, weight] if int(name[4:]) in model.osds:
            model.reweight(model.osds[int(name[4:])], int(float(weight) * 0x10000))
            return 0, b"", b""
    return 22, b"", b"Error EINVAL: invalid command"


def _json(answer: Json, code: int = 0) -> Output:
    return code, msgspec.json.encode(answer), b""


def _osd_dump(model: Model) -> Json:
    pool = {"pool": 1, "pool_name": "rows", "crush_rule": 0, "pg_num": len(model.groups)}
    moving = (n for n, group in enumerate(model.groups) if set(group.up) != set(group.acting))
    return {
        "fsid": "model",
        "crush_version": model.crush_version,
        "flags": ",".join(sorted({"sortbitwise", *model.flags})),
        "backfillfull_ratio": 0.9,
        "pools": [pool | {"size": model.size, "min_size": model.min_size}],
        "osds": [
            {
                "osd": osd.number,
                "uuid": osd.uuid,
                "up": int(osd.is_up),
                "in": int(osd.is_in),
                "up_from": osd.up_from,
                "state": ["exists", *sorted(osd.flags)],
            }
            for osd in model.osds.values()
        ],
        "pg_temp": [{"pgid": f"1.{number:x}"} for number in moving],
        "crush_node_flags": {name: sorted(each) for name, each in model.bucket_flags.items()},
    }


def _crush_dump(model: Model) -> Json:
    buckets: dict[str, Json] = {}

    def bucket(name: str, kind: str) -> Json:
        blank = {"name": name, "type_id": _TYPES[kind], "type_name": kind, "items": []}
        return buckets.setdefault(name, {"id": -1 - len(buckets), **blank})

    root = bucket("default", "root")
    for osd in (osd for osd in model.osds.values() if osd.up_from):
        zone, host = bucket(osd.zone, "zone"), bucket(osd.host, "host")
        host["items"].append({"id": osd.number, "weight": osd.weight})
        for parent, child in ((root, zone), (zone, host)):
            if (item := {"id": child["id"], "weight": 0}) not in parent["items"]:
                parent["items"].append(item)
    choose = {"op": "chooseleaf_firstn", "num": 0, "type": model.domain}
    return {
        "devices": [{"id": number} for number in model.osds],
        "buckets": list(buckets.values()),
        "rules": [{"rule_id": 0, "steps": [{"op": "take", "item": -1}, choose, {"op": "emit"}]}],
    }


def _quorum_status(model: Model) -> Json:
    return {
        "election_epoch": model.election,
        "quorum_names": [name for name, each in model.monitors.items() if each.is_up],
        "monmap": {"mons": [{"name": name} for name in model.monitors]},
    }


def _statistics(model: Model) -> Json:
    groups = []
    for number, group in enumerate(model.known_groups):
        is_busy = group.state == "active+clean" and (number + model.now // 10) % 5 == 0
        state = group.state + ("+scrubbing+deep", "+snaptrim")[number % 2] * is_busy
        groups.append(
            {"pgid": f"1.{number:x}", "state": state, "up": group.up, "acting": group.acting}
        )
    return {"pg_ready": True, "osd_stats": list(model.known_osds.values()), "pg_stats": groups}


def _ok_to_stop(model: Model, osds: set[int]) -> Output:
    is_ok = all(
        "active" in group.state and len(set(group.acting) - osds) >= model.min_size
        for group in model.known_groups
        if group.state == "unknown" or not osds.isdisjoint(group.acting)
    )
    return _json({"ok_to_stop": is_ok, "osds": sorted(osds)}, 0 if is_ok else 16)


def _safe_to_destroy(model: Model, osds: set[int]) -> Output:
    if any(group.state == "unknown" for group in model.known_groups):
        return 11, b"", b"Error EAGAIN: pgs have unknown state; cannot draw any conclusions"
    is_clean = all("clean" in group.state for group in model.known_groups)
    mapped = {number for group in model.known_groups for number in (*group.up, *group.acting)}

    def is_safe(number: int) -> bool:
        if number not in model.osds:
            return True
        is_bare = model.known_osds.get(number, {}).get("num_pgs") == 0
        return number not in mapped and (is_clean or (model.osds[number].is_up and is_bare))

    return _json({"safe_to_destroy": sorted(filter(is_safe, osds))})
