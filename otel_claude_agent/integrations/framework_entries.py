"""Notes the program's line as it enters a framework that calls the model from a task or thread of its own.

The note is a context variable, which those tasks and threads inherit. The wrappers return the framework's own
coroutines, so no frame of ours is on the stack while they run: pydantic-ai names an agent after a variable in
its caller's frame.
"""

import asyncio
import functools
import inspect
import weakref
from typing import Any, NamedTuple

from otel_claude_agent.core import frameworks
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.core.records import CallSite
from otel_claude_agent.tracing.call_site import (
    FrameworkEntry,
    call_site,
    framework_entry,
    running_entry,
    through,
)


class _Entries(NamedTuple):
    """The public methods of one module by which a program enters a framework."""

    framework: str
    deferred: tuple[str, ...]
    """They return a coroutine, an iterator or a context manager, and the work comes later."""
    blocking: tuple[str, ...] = ()


# Where a coroutine may itself be run as a task, a method that it calls is listed too, to pass the note on.
_ENTRIES = {
    "pydantic_ai.agent": _Entries(
        frameworks.PYDANTIC_AI, ("AbstractAgent.run", "AbstractAgent.run_stream", "Agent.iter")
    ),
    "strands.agent.agent": _Entries(
        frameworks.STRANDS, ("Agent.invoke_async", "Agent.stream_async"), ("Agent.__call__",)
    ),
    "agents.run": _Entries(
        frameworks.OPENAI_AGENTS, ("Runner.run", "AgentRunner.run"), ("Runner.run_streamed",)
    ),
    "langchain_core.language_models.chat_models": _Entries(
        frameworks.LANGCHAIN, ("BaseChatModel.ainvoke", "BaseChatModel.astream", "BaseChatModel.agenerate")
    ),
    "langchain_core.runnables.base": _Entries(
        frameworks.LANGCHAIN, ("RunnableSequence.ainvoke", "RunnableSequence.astream")
    ),
    "langgraph.pregel.main": _Entries(frameworks.LANGCHAIN, ("Pregel.ainvoke", "Pregel.astream")),
}

_entry_of: weakref.WeakKeyDictionary[Any, FrameworkEntry] = weakref.WeakKeyDictionary()
"""The entry that made each coroutine. Several may be made, as for `gather`, before any of them starts."""


def apply(patches: Patches) -> None:
    framework, deferred, blocking = _ENTRIES[patches.library]
    for methods, wrapper in ((deferred, _around_deferred), (blocking, _around_blocking)):
        for method in methods:
            patches.wrap(patches.library, method, functools.partial(wrapper, framework))


def _around_deferred(framework: str, wrapped: Any, instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    work = wrapped(*args, **kwargs)
    _note_deferred(framework, work)
    return work


@guarded
def _note_deferred(framework: str, work: object) -> None:
    """Nothing takes this note off, since the work ends later. It lapses once the work is let go."""
    entry = FrameworkEntry(_entry_site(framework), weakref.ref(work), running_entry())
    framework_entry.set(entry)
    if inspect.iscoroutine(work):
        _entry_of[work] = entry


def _around_blocking(framework: str, wrapped: Any, instance: Any, args: Arguments, kwargs: Keywords) -> Any:
    site = guarded(_entry_site)(framework)
    token = framework_entry.set(FrameworkEntry(site, lambda: True, None) if site else None)
    try:
        return wrapped(*args, **kwargs)
    finally:
        framework_entry.reset(token)


def _entry_site(framework: str) -> CallSite:
    own_entry = _entry_of_this_task()
    if own_entry:
        framework_entry.set(own_entry)
    return through((framework,), call_site())


def _entry_of_this_task() -> FrameworkEntry | None:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return None
    coroutine = task and task.get_coro()
    return _entry_of.pop(coroutine, None) if inspect.iscoroutine(coroutine) else None
