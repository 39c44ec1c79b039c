"""Builders for the pure tests. Members have one-letter names."""

import json

import msgspec

from nodeevictor.drivers.hook.messages import State
from nodeevictor.drivers.hook.responses import read_state


def answer(pod="a", names="abc", states=None, **fields):
    """As JSON would give it. `states` overrides members' states; None leaves one out."""
    listed = dict.fromkeys(names, "Up") | (states or {})
    return {
        "version": 1,
        "nonce": "n",
        "pod": pod,
        "podUid": f"uid-{pod}",
        "ageSeconds": 0,
        "database": "one",
        "strategies": ["Maintenance", "Exclusion", "Rebuild"],
        "maxDown": 1,
        "minMembers": 2,
        "leader": "a",
        "members": [{"name": name, "state": state} for name, state in listed.items() if state],
        "moves": [],
        **fields,
    }


def read(body, code=200):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_state(code, body, nonce="n", pod=("a", "uid-a"))


def answers(names="abc", *, each=None, **shared):
    """Every member's answer. `each` gives one member's own fields, or its NoAnswer."""
    own = {name: (each or {}).get(name, {}) for name in names}
    return {
        name: msgspec.convert(answer(name, names, **shared | fields), State)
        if isinstance(fields, dict)
        else fields
        for name, fields in own.items()
    }


def listed(member="b", strategy="Maintenance", **fields):
    ours = {"id": f"nodeevictor:{member}:0", "member": member, "strategy": strategy}
    return ours | {"ready": strategy != "Exclusion"} | fields
