"""A tool that an adapter can run, and how a Python function becomes one."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import anthropic
import pydantic
import pydantic_core

from otel_claude_agent.adapters.call import Call
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.core.errors import InputError

FUNCTIONS = "functions"
"""The source of the tools that are Python functions. Any other source is the name of an MCP server."""

_RESULT_BLOCKS = {"text": "text", "image": "source", "document": "source", "search_result": "source"}


class ToolOutput(NamedTuple):
    content: str | list[Json]
    """In the Messages API's form."""
    failed: bool = False


class Tool(NamedTuple):
    source: str
    definition: Json
    run: Callable[[Json, Call], Awaitable[ToolOutput]]

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def is_sdk_tool(candidate: Any) -> bool:
    """Whether it was made by `anthropic.beta_tool` or the like."""
    return not isinstance(candidate, type) and hasattr(candidate, "to_dict") and hasattr(candidate, "call")


def function_tool(function: Any) -> Tool:
    if is_sdk_tool(function):
        described, invoke = function, function.call
    else:
        # Unlike the older SDKs' wrapper, this tells the model which argument was wrong.
        described, validated = _describe(function), pydantic.validate_call(function)
        invoke = lambda arguments: validated(**arguments)  # noqa: E731

    async def run(arguments: Json, call: Call) -> ToolOutput:
        runner = call.run_coroutine if inspect.iscoroutinefunction(described.call) else call.run_function
        try:
            return ToolOutput(_content_of(await runner(lambda: invoke(arguments))))
        except Exception as error:
            return ToolOutput(f"{type(error).__name__}: {error}", failed=True)

    return Tool(FUNCTIONS, dict(described.to_dict()), run)


def _describe(function: Any) -> Any:
    if not inspect.isroutine(function) or safe_name(function.__name__) != function.__name__:
        raise InputError(f"a tool is a function with a name in ASCII, not {function!r}")
    describe: Any = (
        anthropic.beta_async_tool if inspect.iscoroutinefunction(function) else anthropic.beta_tool
    )
    try:
        described = describe(function)
    except (pydantic.PydanticUserError, NameError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the parameters of {function.__name__} have no JSON schema: {cause}") from error
    if described.input_schema.get("type") != "object":
        raise InputError(f"the parameters of {function.__name__} must all be ones that can be passed by name")
    return described


def _content_of(result: Any) -> str | list[Json]:
    if isinstance(result, str):
        return result
    if isinstance(result, list) and result and all(map(_is_block, result)):
        return result
    return pydantic_core.to_json(result, serialize_unknown=True).decode()


def _is_block(item: Any) -> bool:
    kind = item.get("type") if isinstance(item, dict) else None
    return isinstance(kind, str) and kind in _RESULT_BLOCKS and _RESULT_BLOCKS[kind] in item
