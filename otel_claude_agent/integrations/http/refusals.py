"""Lets a policy's refusal reach the program through the libraries above the HTTP clients.

The `openai` SDK, LiteLLM and DSPy would take it for a lost connection or a server's error, and try again.

| Private part | Of | Without it |
|---|---|---|
| A client's `request` | openai | A refusal comes as an `APIConnectionError` |
| A client's `_sleep_for_retry` | openai | A refused call is tried again, and refused again |
| `exception_type`, where it is imported | LiteLLM | A refusal comes as one of LiteLLM's errors |
| `Router.should_retry_this_error` | LiteLLM | The same retries. A Rust router has no such method |
| `clients.errors.wrap_error` | DSPy | A refusal comes as an `LMUnexpectedError` |
"""

import functools
import sys
from typing import Any

from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.patching import Arguments, Keywords, Patches

_LIBRARIES = ("openai", "litellm", "dspy")
_LONGEST_CHAIN = 16
"""Of exceptions that wrap one another. Such a chain may be a circle."""


def apply(patches: Patches) -> None:
    for module, target, wrapper in (
        ("openai._base_client", "SyncAPIClient.request", _request),
        ("openai._base_client", "AsyncAPIClient.request", _request_async),
        ("openai._base_client", "SyncAPIClient._sleep_for_retry", _unless_refused),
        ("openai._base_client", "AsyncAPIClient._sleep_for_retry", _unless_refused),
        ("litellm.main", "exception_type", _unless_refused),
        ("litellm.litellm_core_utils.streaming_handler", "exception_type", _unless_refused),
        ("litellm.router", "Router.should_retry_this_error", _unless_refused),
        ("dspy.clients.errors", "wrap_error", _unless_refused),
    ):
        if module.startswith(f"{patches.library}."):
            patches.after_import(module, functools.partial(patches.wrap, module, target, wrapper))


def _unless_refused(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    """For what a library calls while it handles an error."""
    _raise_refusal_behind(sys.exception())
    return wrapped(*args, **kwargs)


def _request(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except Exception as error:
        _raise_refusal_behind(error)
        raise


async def _request_async(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        _raise_refusal_behind(error)
        raise


def _raise_refusal_behind(error: BaseException | None) -> None:
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        if isinstance(error, RequestRefusedError) and _was_caught_by_a_library(error):
            raise error from None
        error = error.__cause__ or error.__context__


def _was_caught_by_a_library(refusal: RequestRefusedError) -> bool:
    """One that the program has caught is over. It may be calling another model in its place."""
    traceback = refusal.__traceback__
    module = traceback.tb_frame.f_globals.get("__name__", "") if traceback else ""
    return module.partition(".")[0] in _LIBRARIES
