"""Checks an implementation of the protocol by reading it, with the daemon's own rules."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from nodeevictor.drivers.hook.merged_state import (
    Answer,
    Fault,
    MergedState,
    NoAnswer,
    find_responders,
    merge_responses,
)
from nodeevictor.drivers.hook.messages import State
from nodeevictor.drivers.hook.moves import set_by_others
from nodeevictor.drivers.hook.sidecar import READ_TIMEOUT, Sidecar
from nodeevictor.model.holds import Hold
from nodeevictor.model.observation import Health
from nodeevictor.model.units import format_names


@dataclass(frozen=True, slots=True)
class Result:
    """The outcome of one check, and the sentence to print for it."""

    outcome: Literal["ok", "warn", "fail"]
    text: str


Report = Callable[[Result], None]


@dataclass(frozen=True, slots=True)
class Inspection:
    """What reading the sidecars has shown, for deciding whether a real move may be tried."""

    sidecars: Mapping[str, Sidecar]  # by pod, those that passed
    is_reachable: bool
    is_at_rest: bool = False  # every member was asked, they agree, and a drain could start
    members: tuple[str, ...] = ()


async def inspect(by_url: Mapping[str, Sidecar], report: Report) -> Inspection:
    """Read each sidecar twice, and report every way in which the answers break the protocol."""
    asked = await asyncio.gather(*map(_ask_twice, by_url.values()))
    states: list[State] = []
    sidecars = {}
    for (url, sidecar), (answer, seconds) in zip(by_url.items(), asked, strict=True):
        if isinstance(answer, NoAnswer):
            report(Result("fail", f"{url} {answer.why}"))
            continue
        states.append(answer)
        sidecars[answer.pod] = Sidecar(sidecar.endpoint, (answer.pod, answer.pod_uid))
        took = f"{seconds * 1000:.0f} ms"
        report(Result("ok", f"{url} is {answer.pod}, and gives valid, fresh answers in {took}"))
        if seconds > READ_TIMEOUT / 2:
            report(Result("warn", f"{url} is close to the limit of {READ_TIMEOUT:g} s"))
    is_reachable = any(isinstance(a, State) or a.fault is not Fault.CLOSED for a, _ in asked)
    if len(states) < len(by_url):
        return Inspection(sidecars, is_reachable)
    results = compare(states)
    for result in results:
        report(result)
    members = sorted({m.name for state in states for m in state.members if m.state == "Up"})
    return Inspection(sidecars, True, all(each.outcome == "ok" for each in results), (*members,))


def compare(states: list[State]) -> list[Result]:
    """Return the results of checking the sidecars' answers against each other."""
    for field, values in (
        ("pod", (s.pod for s in states)),
        ("podUid", (s.pod_uid for s in states)),
    ):
        if shared := [value for value, count in Counter(values).items() if count > 1]:
            return [Result("fail", f"more than one URL answers with the {field} {shared[0]}")]
    answers: dict[str, Answer] = {state.pod: state for state in states}
    merged = merge_responses(answers)
    if isinstance(merged, Hold):
        # A database that is down is no fault of the sidecar's.
        is_down = not any(state.is_up for state in states)
        return [Result("warn" if is_down else "fail", merged.cause)]
    return _disputes(merged) or [_summary(merged), *_warnings(merged, answers)]


async def _ask_twice(sidecar: Sidecar) -> tuple[Answer, float]:
    """The second call catches an answer that is kept and given again."""
    began = time.monotonic()
    first = await sidecar.answer()
    seconds = time.monotonic() - began
    if isinstance(first, NoAnswer):
        return first, seconds
    return await Sidecar(sidecar.endpoint, (first.pod, first.pod_uid)).answer(), seconds


def _disputes(merged: MergedState) -> list[Result]:
    doubted = [name for name in merged.responders if merged.members[name].health is not Health.UP]
    return [Result("fail", f"{name} {merged.members[name].detail}") for name in doubted]


def _summary(merged: MergedState) -> Result:
    leader = f"{merged.leader} leads" if merged.leader else "no single leader"
    zone = ", or a whole zone" if merged.zones else ""
    return Result(
        "ok",
        f"the answers agree: members {format_names(merged.members)}; {leader}; "
        f"maxDown {merged.max_down}{zone}; strategies [{', '.join(sorted(merged.strategies))}]",
    )


def _warnings(merged: MergedState, answers: Mapping[str, Answer]) -> list[Result]:
    down = [name for name, each in merged.members.items() if each.health is Health.DOWN]
    has_sidecars = all(each.is_member for each in find_responders(answers))
    unasked = [name for name in down if has_sidecars and name not in answers]
    foreign = set_by_others(merged, ())
    causes = [f"{name} {merged.members[name].detail}" for name in down if name not in unasked]
    causes += filter(None, (merged.problem, foreign.cause if foreign else ""))
    texts = [f"a drain would wait: {cause}" for cause in causes]
    if unasked:
        texts.append(f"no URL was given for {format_names(unasked)}, so not all were compared")
    return [Result("warn", text) for text in texts]
