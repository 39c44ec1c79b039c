"""Damages a sound document in a few places. Wholly random bytes would never get past `{`.

CI tries the same few inputs each time. FUZZ=N tries N times as many, and new ones on each run.
"""

import json
import os
import random

from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

_TIMES = int(os.environ.get("FUZZ", "1"))
_LITERALS = ("NaN", "Infinity", "-Infinity", "1e999", "-0.0", "9" * 5000, '"\\ud800"')
_DEEP = ("[" * 5000 + "]" * 5000, '{"a":' * 5000 + "1" + "}" * 5000)
_NUMBERS = (0, 1, -1, 2, 0.5, 1e-320, 2**31, 2**63, -(2**63), 10**400, 1e18, 1e308, -1e308)
TEXTS = (
    *("", " ", "0", "-1", "true", "null", "NaN", "1e999", "²", "٣", "9" * 5000, "50%", "%"),
    *("\x00", "a\nb", "\x1b[2J", "é", "\U0001f600", "../..", "a/b?c#d", "{}", "{x}", "[/]", "%s"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z", "2026-01-01", *_DEEP),
)
_OTHERS = (None, True, False, [], {}, [None], [[]], [{}], [""], {"": None}, {"a": {}})
_NOISE = (b"\xff", b"\x00", b"\n", b"{", b"}", b"[", b'"', b"\\", b",", b"'", b"`", b"9" * 5000)


def fuzz(examples):
    """Gives the test a seeded `rng`. A failure prints the seed, and each change that was made."""

    def decorate(test):
        return settings(
            max_examples=examples * _TIMES,
            derandomize=_TIMES == 1,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )(given(rng=st.integers(0, 2**64).map(Rng))(test))

    return decorate


class Rng(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._seed = seed

    def __repr__(self):
        return f"Dice({self._seed})"

    def damage(self, document, words=()):
        """As bytes, which may be no JSON. `words` are more values to try."""
        if self.random() < 0.2:
            return self.damage_bytes(json.dumps(document).encode())
        literal = self.choice((*_LITERALS, *_DEEP))
        text = json.dumps(self.damage_value(document, words, also=["<literal>"] * 8))
        if "<literal>" in text:
            note(f"<literal> is {literal[:20]}")
        return text.replace('"<literal>"', literal).encode()

    def damage_text(self, document, words=()):
        """As an annotation, which the API server keeps valid UTF-8."""
        return self.damage(document, words).decode(errors="replace")

    def damage_value(self, document, words=(), also=()):
        """As a value that the API server could hand over."""
        root = [json.loads(json.dumps(document))]
        for _ in range(self.choice((1, 1, 1, 2, 3))):
            places = list(_places(root, ()))
            path, parent = self.choice(places)
            key, roll = path[-1], self.random()
            if roll < 0.15 and parent is not root:
                note(f"removed {path[1:]}")
                del parent[key]
            elif roll < 0.25 and isinstance(parent, list) and parent is not root:
                note(f"repeated {path[1:]}")
                parent.append(_copy(parent[key]))
            elif roll < 0.25 and isinstance(parent, dict):
                name = self.choice((*TEXTS, *words))
                note(f"renamed {path[1:]} to {name[:40]!r}")
                parent[name] = parent.pop(key)
            else:
                known = [*words, *(holder[at[-1]] for at, holder in places)]
                parent[key] = _copy(self._instead_of(parent[key], known, also))
                note(f"set {path[1:]} to {repr(parent[key])[:60]}")
        return root[0]

    def damage_bytes(self, healthy):
        data = bytearray(healthy)
        for _ in range(self.choice((1, 1, 2, 5))):
            start = self.randrange(len(data) + 1)
            end = self.choice((start, start + 1, start + self.randrange(40), len(data)))
            new = self.choice((b"", self.randbytes(1), self.choice(_NOISE), data[start:end] * 2))
            note(f"replaced bytes {start} to {end} by {bytes(new[:40])}")
            data[start:end] = new
        return bytes(data)

    def _instead_of(self, value, known, also):
        """Mostly of the same type, since any other is refused before it can do harm."""
        if self.random() < 0.3:
            return self.choice((*_NUMBERS, *TEXTS, *_OTHERS, *also))
        if isinstance(value, bool):
            return not value
        if isinstance(value, int | float):
            return self.choice((*_NUMBERS, *also))
        alike = [each for each in known if type(each) is type(value)]
        return self.choice(self.choice((alike, TEXTS if isinstance(value, str) else _OTHERS)))


def _places(value, path):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key), value
            yield from _places(value[key], (*path, key))


def _copy(value):
    return json.loads(json.dumps(value))


def loosely(data):
    """What another parser makes of it, to judge a release by. None if that is nothing."""
    try:
        text = data.decode(errors="replace")
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
