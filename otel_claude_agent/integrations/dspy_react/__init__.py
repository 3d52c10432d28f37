"""DSPy's ReAct and its tools. DSPy has the model ask for tools in plain text, so no request shows them.

Only public methods are wrapped. `spans`, which loads the tracing, is imported once the model is Claude.
"""

import contextlib
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, Patches, lookup
from otel_claude_agent.wire.routes import is_claude

_LOOP_ENDERS = ("submit", "finish")
"""ReAct's own tools, which only hand over the answer."""

Start = Callable[[Any, Keywords], Any]
"""Gives a context manager that takes a `result`, or None if there is nothing to trace."""


def apply(patches: Patches) -> None:
    for target, around, start in (
        ("ReAct.forward", _around, _start_agent),
        ("ReAct.aforward", _around_async, _start_agent),
        ("Tool.__call__", _around, _start_tool),
        ("Tool.acall", _around_async, _start_tool),
    ):
        wrapper = functools.partial(around, start)
        patches.wrap(patches.library, target, wrapper, without_it="its tools may have no spans")


def _around(start: Start, wrapped: Any, instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    with start(instance, kwargs) or contextlib.nullcontext(SimpleNamespace()) as running:
        running.result = wrapped(*args, **kwargs)
        return running.result


async def _around_async(start: Start, wrapped: Any, instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    with start(instance, kwargs) or contextlib.nullcontext(SimpleNamespace()) as running:
        running.result = await wrapped(*args, **kwargs)
        return running.result


@guarded
def _start_agent(agent: Any, inputs: Keywords) -> Any:
    if (model := _claude_of(getattr(getattr(agent, "react", None), "lm", None))) is None:
        return None
    from otel_claude_agent.integrations.dspy_react import spans

    return spans.start_agent(model)


@guarded
def _start_tool(tool: Any, arguments: Keywords) -> Any:
    # With that module loaded, the tool may be running for an agent that has a model of its own.
    is_claudes = _claude_of(None) is not None
    if tool.name in _LOOP_ENDERS or not (is_claudes or lookup(__name__, "spans")):
        return None
    from otel_claude_agent.integrations.dspy_react import spans

    return spans.start_tool(tool.name, arguments, only_in_an_agent=not is_claudes)


def _claude_of(own_model: Any) -> str | None:
    """The name of that model, or else of the configured one, if it is Claude."""
    name = getattr(own_model or lookup("dspy", "settings.lm"), "model", None)
    return name.rpartition("/")[2] if isinstance(name, str) and is_claude(name) else None
