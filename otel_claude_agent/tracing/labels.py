"""A span's place in the program: the program's labels, its baggage, and the line that made the call."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, TypeVar, cast

from opentelemetry import baggage
from opentelemetry.context import Context

from otel_claude_agent.core.records import CallSite
from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import Masker
from otel_claude_agent.tracing.generators import is_generator, wrap_generator

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DEMO = os.path.join(_PACKAGE, "cli", "demo_")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_LIBRARY_FOLDERS = frozenset(("site-packages", "dist-packages"))
# Above these lies whatever started the event loop, which has nothing to do with the call.
_EVENT_LOOPS = tuple(map(os.path.normpath, ("asyncio/events.py", "asyncio/runners.py", "trio/_core/_run.py")))


class Labels(NamedTuple):
    """The labels that are in effect in a block, as attributes, and those of the block around it."""

    attributes: Mapping[str, Any]
    outer: Labels | None


_of_the_process: dict[str, Any] = {}
current_labels: ContextVar[Labels | None] = ContextVar(
    "otel_claude_labels",
    default=Labels(_of_the_process, None),  # noqa: B039
)


def label_the_process(values: Mapping[str, object]) -> None:
    """Put labels on every span of this process, in any thread. A block's own label of that name wins."""
    _of_the_process.update(_as_attributes(values))


def _as_attributes(values: Mapping[str, object]) -> dict[str, Any]:
    plain = {
        names.LABEL_PREFIX + name: value if value is None or type(value) in (bool, int, float) else f"{value}"
        for name, value in values.items()
    }
    return Masker().mapping(plain)


class labels:
    """A `with` block or a decorator in which every span of ours gets `claude_agent.label.<name>`.

    Blocks nest, and tasks that are started inside take the labels along. None takes a label off.
    """

    def __init__(self, **values: object) -> None:
        self._values = _as_attributes(values)

    def __enter__(self) -> None:
        outer = current_labels.get() or Labels(_of_the_process, None)
        merged = {**outer.attributes, **self._values}
        current_labels.set(
            Labels({name: value for name, value in merged.items() if value is not None}, outer)
        )

    def __exit__(self, *exc_info: object) -> None:
        inner = current_labels.get()
        if inner and inner.outer:
            current_labels.set(inner.outer)

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        if is_generator(function):
            return cast(F, wrap_generator(function, lambda args, kwargs: nullcontext(lambda: self)))
        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))


def from_baggage(context: Context) -> dict[str, str]:
    """The few entries that become attributes. Baggage comes from callers, and may hold anything."""
    entries = baggage.get_all(context)
    if not entries:
        return {}
    return {name: Masker().text(str(entries[name])) for name in names.FROM_BAGGAGE if name in entries}


def call_site() -> CallSite | None:
    """The innermost frame in the program's own code, as opposed to ours or a library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        path = _own_path(frame.f_code.co_filename)
        if path != "":
            return None if path is None else CallSite(path, frame.f_lineno, frame.f_code.co_qualname)
        frame = frame.f_back
    return None


@functools.lru_cache(maxsize=2048)
def _own_path(filename: str) -> str | None:
    """Empty for a library, and None for an event loop. A relative path shows no home folder."""
    if filename.endswith(_EVENT_LOOPS):
        return None
    if filename.startswith(_DEMO):
        return os.path.basename(filename)
    is_library = filename.startswith((_PACKAGE, _STANDARD_LIBRARY)) or _LIBRARY_FOLDERS & {
        *filename.split(os.sep)
    }
    if is_library or filename.startswith("<") or os.path.dirname(filename) == os.path.dirname(sys.executable):
        return ""
    path = os.path.abspath(filename)
    roots = (os.path.abspath(root) + os.sep for root in (os.curdir, *sys.path))
    return next((path.removeprefix(root) for root in roots if path.startswith(root)), os.path.basename(path))
