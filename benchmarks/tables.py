"""Results as Markdown tables."""

from benchmarks.figures import Figure
from benchmarks.parts import Result

_TIMES = "\N{MULTIPLICATION SIGN}"


def table(result: Result) -> str:
    lines = ["| What | Median | Range | Target | Met |", "|---|---|---|---|---|"]
    lines += [f"| {' | '.join(_cells(figure))} |" for figure in result.findings.figures]
    repeats = max(len(figure.samples) for figure in result.findings.figures)
    lines += ["", f"Repeats: {repeats}, in {result.seconds:.0f} s on {result.hardware}."]
    return "\n".join(lines)


def _cells(figure: Figure) -> list[str]:
    low, high = _number(min(figure.samples)), _number(max(figure.samples))
    unit = _TIMES if figure.unit == "x" else figure.unit
    unit = unit if unit in ("", _TIMES) or unit.startswith("%") else f" {unit}"
    limits = (("at least", figure.at_least), ("at most", figure.at_most))
    return [
        figure.what,
        _number(figure.median) + unit,
        "" if low == high else f"{low} to {high}",
        ", ".join(f"{word} {limit:g}{unit}" for word, limit in limits if limit is not None),
        _verdict(figure),
    ]


def _verdict(figure: Figure) -> str:
    count = len(figure.samples)
    if not figure.has_target:
        return ""
    if figure.misses in (0, count):
        return "**No**" if figure.misses else "Yes"
    return f"**In {count - figure.misses} of {count}**"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
