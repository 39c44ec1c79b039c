"""Text from an annotation or a database reaches nobody's terminal as a command to it."""

import json

import pytest
import structlog

from nodeevictor.model import names
from nodeevictor.telemetry.logs import configure_logs
from tests.unit.fuzz.static_cluster import StaticCluster, review

HOSTILE = "a\x1b[2Jb\x9b31mc\u202ed\x07e\nf\u2028g\x7fh"


class Recording(StaticCluster):
    def __init__(self, **options):
        super().__init__(**options)
        self.written = {}

    def _write_through(self, method, path, body):
        self.written.setdefault(path, []).append(body)
        return super()._write_through(method, path, body)


def strings(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings(each)
    elif isinstance(value, str):
        yield value


def pause(life):
    life.nodes[1]["metadata"]["annotations"] = {names.PAUSED: "true", names.PAUSE_REASON: HOSTILE}


def misspell(life):
    life.policy["spec"][HOSTILE] = 1


@pytest.mark.parametrize(
    ("source", "places"),
    [(pause, ("events", "nodedrains")), (misspell, ("events", "nodedrains", "drainpolicies"))],
)
def test_the_answer_and_all_that_the_daemon_writes_are_plain_text(source, places):
    life = Recording(is_healthy=True)
    source(life)
    life.run(json.dumps(review()).encode())
    said = {"429": json.loads(life.answers[0][1])}
    for place in places:
        said[place] = [bodies for path, bodies in life.written.items() if place in path]
    for place, documents in said.items():
        texts = list(strings(documents))
        assert any(r"a\x1b[2Jb" in text for text in texts), place
        assert all(text.isprintable() for text in texts), place


def test_a_log_on_a_console_is_plain_text_with_one_entry_a_line(capsys):
    configure_logs("info", "console")
    log = structlog.get_logger()
    log.info(HOSTILE, detail=HOSTILE, bare="a\x1b[2J", nested=[HOSTILE])
    try:
        raise ValueError(HOSTILE)
    except ValueError:
        log.exception("failed")
    lines = capsys.readouterr().err.rstrip("\n").split("\n")
    assert all(line.isprintable() for line in lines)
    assert len([line for line in lines if not line.startswith(" ")]) == 2
