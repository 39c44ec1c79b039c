"""What a check finds."""

import enum

from nodeevictor.model.printed import Data


class Result(enum.StrEnum):
    """How a check came out."""

    FAIL = "fail"  # a drain could lose data, or never finish
    WARN = "warn"
    SKIP = "skip"  # it could not be checked
    OK = "ok"


class Topic(enum.StrEnum):
    """What a check is about. The topics are printed in this order."""

    DAEMON = "daemon"
    CERTIFICATE = "certificate"
    GATE = "gate"
    RIGHTS = "rights"
    READING = "reading"
    DATABASES = "databases"
    BUDGETS = "budgets"
    VOLUMES = "volumes"
    DEADLINES = "deadlines"
    MARKS = "marks"
    UPGRADES = "upgrades"

    def found(self, result: Result, message: str, command: str | None = None) -> "Finding":
        """Return a finding on this topic."""
        return Finding(check=self, result=result, message=message, command=command)


class Finding(Data, frozen=True, kw_only=True):
    """One line of `doctor`: a result, and perhaps a command that helps."""

    check: Topic
    result: Result
    message: str
    command: str | None


FAIL, WARN, SKIP, OK = Result.FAIL, Result.WARN, Result.SKIP, Result.OK
