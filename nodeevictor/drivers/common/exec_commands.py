"""How a driver declares the commands that it runs in pods.

RBAC can only allow `pods/exec` as a whole. So each declaration is checked twice: by the daemon
before it runs a command, and by the API server, as CEL in the chart's admission policy.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


class ExecCommand(Protocol):
    """A set of command lines, and the containers in which they may be run."""

    @property
    def description(self) -> str:
        """A phrase that follows "nodeevictor may run only"."""

    def allows(self, container: str, argv: Sequence[str]) -> bool:
        """Whether this command line may be run in this container."""

    def as_cel(self) -> str:
        """Return the same test as `allows`, as a CEL expression on a PodExecOptions."""


@dataclass(frozen=True, slots=True)
class FixedArguments:
    """A command line of a fixed length, in which each argument is either fixed or free."""

    description: str
    container: str
    argv: tuple[str | None, ...]  # None stands for any one argument

    def allows(self, container: str, argv: Sequence[str]) -> bool:
        """Whether this command line may be run in this container."""
        return (container, len(argv)) == (self.container, len(self.argv)) and all(
            fixed in (None, word) for fixed, word in zip(self.argv, argv, strict=True)
        )

    def as_cel(self) -> str:
        """Return the same test as `allows`, as a CEL expression on a PodExecOptions."""
        fixed = {f"argv[{n}]": word for n, word in enumerate(self.argv) if word is not None}
        return (
            f"(dyn(object).container == {self.container!r} && "
            f"size(dyn(object).command) == {len(self.argv)} &&\n"
            f"  [dyn(object).command].all(argv, [{', '.join(fixed)}] == {list(fixed.values())}))"
        )


@dataclass(frozen=True, slots=True)
class MatchingArguments:
    """The command lines that match a regular expression, once joined by spaces.

    No argument may contain a space, or one argument could pass for several.
    """

    description: str
    containers: tuple[str, ...]
    pattern: tuple[str, ...]  # in pieces, one for each line of CEL; valid in both RE2 and Python

    def allows(self, container: str, argv: Sequence[str]) -> bool:
        """Whether this command line may be run in this container."""
        return (
            container in self.containers
            and not any(" " in word for word in argv)
            and re.fullmatch(self._anchored(""), " ".join(argv)) is not None
        )

    def as_cel(self) -> str:
        """Return the same test as `allows`, as a CEL expression on a PodExecOptions."""
        pattern = self._anchored("' +\n    '")
        return (
            f"(dyn(object).container in {list(self.containers)} &&\n"
            "  dyn(object).command.all(word, !word.contains(' ')) &&\n"
            f"  dyn(object).command.map(word, string(word)).join(' ').matches('{pattern}'))"
        )

    def _anchored(self, separator: str) -> str:
        return f"^{separator.join(self.pattern)}$"
