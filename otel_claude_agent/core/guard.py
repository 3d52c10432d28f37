"""The one guard: a fault of ours is logged once and never reaches the host program."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("otel_claude_agent")

FAULT_NOTICE = "otel-claude: internal error"
_MAX_REMEMBERED = 1000

faults: dict[str, str] = {}
"""Each place where a fault was caught, with the type of its exception."""
_warnings: set[str] = set()


def record_fault() -> None:
    """Log the exception that is being handled, once for each place in our code.

    Call it in an `except Exception` block. Hot paths do that in place of `guarded`, as a `try` costs nothing.
    """
    error = sys.exception()
    traceback = error.__traceback__ if error else None
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    place = f"{traceback.tb_frame.f_code.co_filename}:{traceback.tb_lineno}" if traceback else "unknown"
    if place in faults or len(faults) >= _MAX_REMEMBERED:
        return
    # The message of an exception can quote a prompt, so it is left to the debug level.
    faults[place] = type(error).__name__
    logger.warning("%s (%s at %s); the program is not affected", FAULT_NOTICE, faults[place], place)
    logger.debug("The internal error was:", exc_info=error)


def guarded(function: Callable[P, R]) -> Callable[P, R | None]:
    """Decorate a function so that a fault in it is logged, and it returns None."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return function(*args, **kwargs)
        except Exception:
            record_fault()
            return None

    return call


def warn_once(message: str) -> None:
    """Log a warning for the user, unless the same one has been logged before."""
    if message not in _warnings and len(_warnings) < _MAX_REMEMBERED:
        _warnings.add(message)
        logger.warning("otel-claude: %s", message)
