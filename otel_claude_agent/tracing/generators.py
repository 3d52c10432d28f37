"""Wrap a generator function so that a block holds while it runs, and not while its reader does."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from otel_claude_agent.core.patching import Arguments, Keywords

StepBlock = Callable[[], AbstractContextManager[object]]
"""Gives the block for one step, from being resumed to the next item."""


def is_generator(function: Callable[..., Any]) -> bool:
    """Whether it is a generator function, sync or async."""
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def wrap_generator(
    function: Callable[..., Any], whole: Callable[[Arguments, Keywords], AbstractContextManager[StepBlock]]
) -> Any:
    """Sync or async. `whole` gives the block that lasts from the first step to the last."""

    def generate(*args: Any, **kwargs: Any) -> Any:
        with whole(args, kwargs) as step:
            return (yield from _Steps(step, function(*args, **kwargs)))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with whole(args, kwargs) as step:
            items = function(*args, **kwargs)
            resume, given = items.asend, None
            while True:
                try:
                    with step():
                        item = await resume(given)
                except StopAsyncIteration:
                    return
                try:
                    resume, given = items.asend, (yield item)
                except BaseException as error:
                    resume, given = items.athrow, error

    return functools.wraps(function)(generate_async if inspect.isasyncgenfunction(function) else generate)


class _Steps(Iterator[Any]):
    def __init__(self, step: StepBlock, items: Any) -> None:
        def in_step(resume: Callable[..., Any], *given: Any) -> Any:
            with step():
                return resume(*given)

        self.send, self.throw, self.close = (
            functools.partial(in_step, resume) for resume in (items.send, items.throw, items.close)
        )

    def __next__(self) -> Any:
        return self.send(None)
