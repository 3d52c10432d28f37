"""Tool calls that a model has asked for and whose results it has not been sent.

They tie a hand-written loop together: a function that runs as one of them takes its id, one that ran
unseen gets a span when its result is sent, and the next model call joins the same trace.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from time import time_ns
from typing import Any, cast

from opentelemetry import trace

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import ToolRequest
from otel_claude_agent.tracing.operations import ModelCall, ToolCall, reported_failure
from otel_claude_agent.tracing.origin import Origin

MAX_AWAITED = 5000
"""Past this, the oldest is forgotten. Some are never answered, as when a tool only shapes the output."""
SAME_CALL = 3
"""The `likeness` of a call with the same name and the same arguments."""
_SEARCHED_FROM_OTHER_THREADS = 256


@dataclass(slots=True)
class AwaitedTool:
    request: ToolRequest
    loop: Origin
    """Where the spans of its loop hang."""
    asked_ns: int
    tracer: trace.Tracer | None
    conversation_id: str | None
    has_span: bool = False


awaited: Recent[str, AwaitedTool] = Recent(MAX_AWAITED)
_latest: ContextVar[tuple[int, tuple[str, ...]]] = ContextVar("otel_claude_latest_tools", default=(0, ()))
"""The last model call of this task or thread that asked for tools, by its start, and their ids."""


def expect(call: ModelCall, block: Any, tracer: trace.Tracer | None) -> AwaitedTool | None:
    """Note a block of a response, if it is a `tool_use`."""
    fields = fields_of(block)
    if fields.get("type") != "tool_use" or not (call_id := text_of(fields.get("id"))):
        return None
    beside = call.as_sibling()
    loop = beside if _has_parent(beside) else call.as_head_of_loop()
    request = ToolRequest(text_of(fields.get("name")) or "unknown", call_id, fields.get("input"))
    tool = awaited[call_id] = AwaitedTool(request, loop, time_ns(), tracer, call.conversation_id)
    started_ns, ids = _latest.get()
    _latest.set((call.start_ns, (*ids, call_id) if started_ns == call.start_ns else (call_id,)))
    return tool


def settle(messages: Any, origin: Origin) -> Origin:
    """Give a span to each awaited tool that a request answers, and return the origin for that request."""
    for block in _new_blocks(messages):
        if block.get("type") != "tool_result" or not (
            tool := awaited.pop(text_of(block.get("tool_use_id")) or "", None)
        ):
            continue
        origin = origin if _has_parent(origin) else Origin(tool.loop.context, origin.scope)
        if not tool.has_span:
            tool.request.inferred = True
            beside_its_call = Origin(tool.loop.context, origin.scope)
            content = block.get("content")
            call = ToolCall(tool.request, beside_its_call, tool.asked_ns, tool.tracer, tool.conversation_id)
            call.finish(content, reported_failure(content) if block.get("is_error") else None)
    return origin


def start_tool(
    request: ToolRequest,
    origin: Origin,
    tracer: trace.Tracer | None = None,
    conversation_id: str | None = None,
) -> ToolCall:
    """Start the span of a tool that is seen to run, in place of the awaited call if there is one."""
    tool = awaited.get(request.call_id) if request.call_id else _find(request, origin)
    if tool is None:
        return ToolCall(request, origin, None, tracer, conversation_id)
    tool.has_span = True
    request.name, request.call_id = tool.request.name, tool.request.call_id
    runner = tool.loop.operation
    outside_its_runner = runner is not None and runner.is_open and origin.operation is not runner
    if outside_its_runner or not _has_parent(origin):
        origin = Origin(tool.loop.context, origin.scope)
    return ToolCall(request, origin, None, tracer or tool.tracer, conversation_id or tool.conversation_id)


def already_running(request: ToolRequest, origin: Origin) -> ToolCall | None:
    """The span that a tool runner or an agent has opened for this very call."""
    running = origin.operation
    is_same = (
        isinstance(running, ToolCall) and not running.has_function and likeness(running.request, request)
    )
    return cast(ToolCall, running) if is_same else None


def likeness(asked: ToolRequest, running: ToolRequest) -> int:
    """How surely a running function is the tool that was asked for: 0 not at all, 3 beyond doubt."""
    same_name = asked.name == running.name or asked.name.endswith(f"__{running.name}")
    given = fields_of(running.arguments)
    try:
        # Some frameworks hand a tool all its arguments as one dict.
        same_arguments = bool(
            asked.arguments == given or (len(given) == 1 and asked.arguments in given.values())
        )
    except Exception:
        same_arguments = False  # Arrays, for one, refuse to be compared.
    if same_name:
        return SAME_CALL if same_arguments else 2
    return 1 if same_arguments and given else 0


def _find(running: ToolRequest, origin: Origin) -> AwaitedTool | None:
    own = [tool for call_id in _latest.get()[1] if (tool := awaited.get(call_id)) and not tool.has_span]
    best = max(own, key=lambda tool: likeness(tool.request, running), default=None)
    if best is not None and likeness(best.request, running):
        return best
    # A thread of a pool does not inherit the context in which the model was called.
    recent = list(itertools.islice(reversed(awaited.values()), _SEARCHED_FROM_OTHER_THREADS))
    trace_id = _trace_id(origin)
    for tool in recent:
        if tool.has_span or likeness(tool.request, running) != SAME_CALL:
            continue
        if not trace_id or trace_id == _trace_id(tool.loop):
            return tool
    return None


def _trace_id(origin: Origin) -> int:
    return trace.get_current_span(origin.context).get_span_context().trace_id


def _new_blocks(messages: Any) -> list[Mapping[str, Any]]:
    """The blocks since the model last spoke. Anything earlier is replayed history."""
    blocks: list[Mapping[str, Any]] = []
    for position, message in enumerate(map(fields_of, reversed(list_of(messages)))):
        # A last message in the assistant's role is a prefill, not a reply.
        if message.get("role") == "assistant" and position:
            break
        blocks += map(fields_of, reversed(list_of(message.get("content"))))
    return blocks[::-1]


def _has_parent(origin: Origin) -> bool:
    return origin.operation is not None or trace.get_current_span(origin.context).get_span_context().is_valid
