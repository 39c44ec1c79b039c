"""Sets up structlog: JSON for a collector, columns for a person."""

import logging
import sys
from typing import Literal

import structlog
from structlog.typing import EventDict, Processor

from nodeevictor.model.text import one_line


def configure_logs(level: str, style: Literal["auto", "json", "console"]) -> None:
    """Send the daemon's and the libraries' logs to stderr. `auto` is JSON unless on a terminal."""
    shared: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    # Tracebacks are plain text, because the rich kinds print local variables, secrets included.
    render: list[Processor] = [structlog.processors.format_exc_info]
    if style == "json" or (style == "auto" and not sys.stderr.isatty()):
        render.append(structlog.processors.JSONRenderer())
    else:
        render.append(_as_text)
        render.append(
            structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
            )
        )
    structlog.configure(
        processors=[*shared, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )

    # Libraries log through the standard module; below warnings they would only quote requests.
    handler = logging.StreamHandler(sys.stderr)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=[strip, *render])
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _as_text(_: object, __: str, event: EventDict) -> EventDict:
    """Make each value one line, since the console prints strings as they are.

    A traceback is indented instead, so that none of its lines passes for a log entry.
    """
    for key, value in event.items():
        if key in ("exception", "stack") and isinstance(value, str):
            event[key] = "\n".join(f"  {one_line(line)}" for line in value.split("\n"))
        elif isinstance(value, str):
            event[key] = one_line(value)
    return event
