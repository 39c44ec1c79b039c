"""What a check finds."""

import enum

from nodeevictor.model.printed import Data


class Result(enum.StrEnum):
    FAIL = "fail"  # a drain could lose data, or never finish
    WARN = "warn"
    SKIP = "skip"  # it could not be checked
    OK = "ok"


class Topic(enum.StrEnum):
    """In the order of the screen."""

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

    def found(self, result: Result, message: str, command: str | None = None) -> "Finding":
        return Finding(check=self, result=result, message=message, command=command)


class Finding(Data, frozen=True, kw_only=True):
    check: Topic
    result: Result
    message: str
    command: str | None


FAIL, WARN, SKIP, OK = Result.FAIL, Result.WARN, Result.SKIP, Result.OK
