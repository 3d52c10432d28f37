"""What the program says of a span: its labels, and its baggage."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from opentelemetry import baggage
from opentelemetry.context import Context

from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import Masker
from otel_claude_agent.tracing.generators import is_generator, wrap_generator

F = TypeVar("F", bound=Callable[..., Any])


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
