"""Parses the part of PromQL that a check may use, and confines it to a namespace. Does no I/O.

The query that is sent is built anew from the tokens, so it has no selector that was not seen here.
Whatever could read other series or another time, such as `info` or `offset`, is refused.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_ARITHMETIC = {"+", "-", "*", "/", "%", "^"}
_SET_OPERATORS = {"and", "or", "unless"}
_AGGREGATIONS = {"sum", "min", "max", "avg", "count", "group", "stddev", "quantile"}
_FUNCTIONS = {
    *("abs", "ceil", "floor", "round", "clamp_min", "clamp_max", "time", "vector"),
    *("rate", "irate", "increase", "delta", "deriv", "changes", "resets", "histogram_quantile"),
    *(f"{each}_over_time" for each in ("sum", "min", "max", "avg", "count")),
}
# Prometheus reads these in any case, so none of them is taken for a metric's name.
_KEYWORDS = {
    *("by", "without", "on", "ignoring", "group_left", "group_right", "bool", "offset", "atan2"),
    *("inf", "nan", *_SET_OPERATORS, *_AGGREGATIONS),
}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<range>\[(?:[0-9]+(?:ms|[smhd]))+\])
      | (?P<number>[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)
      | (?P<name>[A-Za-z_][A-Za-z0-9_:]*)
      | (?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<sign>[=!<>]=|[=!]~|[-+*/%^<>=(){},])
    )""",
    re.VERBOSE | re.ASCII,
)
_DEEPEST = 20
_MOST_SELECTORS = 8
_FORM = "must compare one expression with a number, as in max(lag_seconds) < 10"


@dataclass(frozen=True, slots=True)
class Query:
    """An expression whose selectors are confined, and the number that it is compared with.

    The daemon makes that comparison, because Prometheus would drop the series that fail it.
    """

    expression: str
    selectors: tuple[str, ...]
    comparison: str
    bound: float
    over_ranges: tuple[str, ...]  # calls such as `rate`, which drop a series with too few samples
    filters: bool  # it has an operator by which its author drops series

    def accepts(self, value: float) -> bool:
        """Whether one value of the expression passes the comparison."""
        return _COMPARISONS[self.comparison](value, self.bound)


def parse(text: str, namespace: str) -> Query:
    """Return the query, confined to the namespace. Raises `ValueError` with the cause."""
    return _Parser(text, namespace).query()


def _tokens(text: str) -> list[tuple[str, str]]:
    found, position, text = [], 0, text.rstrip()
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None or match.lastgroup is None:
            raise ValueError(f"has {text[position:].lstrip()[:12]!r}, which a check may not use")
        found.append((match.lastgroup, match[match.lastgroup]))
        position = match.end()
    return found


class _Parser:
    """Each method reads one part of the grammar, and returns its text."""

    def __init__(self, text: str, namespace: str):
        self._rest = [("end", ""), *reversed(_tokens(text))]
        self._namespace = namespace
        self._selectors: dict[str, None] = {}
        self._over_ranges: dict[str, None] = {}
        self._filters = False

    def query(self) -> Query:
        expression = self._expression(0)
        comparison, sign = self._accept(*_COMPARISONS), self._accept("-")
        if not comparison or [kind for kind, _ in self._rest] != ["end", "number"]:
            if self._next.lower() == "offset":
                raise self._unexpected()
            raise ValueError(_FORM)
        if not 1 <= len(self._selectors) <= _MOST_SELECTORS:
            raise ValueError(f"must select between 1 and {_MOST_SELECTORS} metrics")
        selectors, over_ranges = tuple(self._selectors), tuple(self._over_ranges)
        bound = float(sign + self._next)
        return Query(expression, selectors, comparison, bound, over_ranges, self._filters)

    def _expression(self, depth: int) -> str:
        """Operators keep their order, so their precedence is left to Prometheus."""
        if depth > _DEEPEST:
            raise ValueError("is nested too deeply")
        operators = {*_ARITHMETIC, *_COMPARISONS, *_SET_OPERATORS} if depth else _ARITHMETIC
        parts = [self._operand(depth)]
        while sign := self._accept(*operators):
            modifier = self._accept("bool")
            self._filters |= not (modifier or sign in _ARITHMETIC)
            parts += sign, modifier, self._labels("on", "ignoring")
            parts += self._labels("group_left", "group_right"), self._operand(depth)
        return " ".join(filter(None, parts))

    def _operand(self, depth: int) -> str:
        sign = self._accept("-", "+")
        if self._rest[-1][0] == "number":
            return sign + self._take("number")
        if self._next == "(":
            return sign + self._arguments(depth)
        if name := self._accept(*_AGGREGATIONS):
            before, arguments = self._labels("by", "without"), self._arguments(depth)
            return f"{sign}{name} {before or self._labels('by', 'without')} {arguments}"
        if self._next.lower() in _KEYWORDS:
            raise self._unexpected()
        name = self._take("name")
        if self._next != "(":
            return sign + self._selector(name)
        if name not in _FUNCTIONS:
            raise ValueError(f"has the function {name}, which a check may not use")
        call = name + self._arguments(depth)
        if call.endswith("])"):
            self._over_ranges[call] = None
        return sign + call

    def _selector(self, metric: str) -> str:
        if ":" in metric:
            raise ValueError(f"has {metric}, but a recording rule hides the age of its samples")
        matchers = self._list("{", self._matcher, "}") if self._next == "{" else []
        selector = metric + "{" + ",".join([f'namespace="{self._namespace}"', *matchers]) + "}"
        self._selectors[selector] = None
        return selector + (self._take("range") if self._rest[-1][0] == "range" else "")

    def _matcher(self) -> str:
        return self._take("name") + self._expect("=", "!=", "=~", "!~") + self._take("string")

    def _arguments(self, depth: int) -> str:
        return f"({', '.join(self._list('(', lambda: self._expression(depth + 1), ')'))})"

    def _labels(self, *keywords: str) -> str:
        keyword = self._accept(*keywords)
        names = self._list("(", lambda: self._take("name"), ")") if keyword else []
        return keyword and f"{keyword} ({', '.join(names)})"

    def _list(self, opening: str, item: Callable[[], str], closing: str) -> list[str]:
        self._expect(opening)
        items = []
        while not self._accept(closing):
            items.append(item())
            if self._next != closing:
                self._expect(",")
        return items

    @property
    def _next(self) -> str:
        return self._rest[-1][1]

    def _accept(self, *words: str) -> str:
        return self._rest.pop()[1] if self._next in words else ""

    def _expect(self, *words: str) -> str:
        if self._next not in words:
            raise self._unexpected()
        return self._rest.pop()[1]

    def _take(self, kind: str) -> str:
        if self._rest[-1][0] != kind:
            raise self._unexpected()
        return self._rest.pop()[1]

    def _unexpected(self) -> ValueError:
        if not self._next:
            return ValueError("ends too soon")
        return ValueError(f"has {self._next[:20]!r} where a check may not use it")
