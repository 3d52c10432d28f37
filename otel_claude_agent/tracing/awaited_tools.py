"""Tool calls that a model has asked for and whose results it has not been sent.

They tie a hand-written loop together: a function that runs as one of them takes its id, one that ran
unseen gets a span when its result is sent, and the next model call joins the same trace.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from opentelemetry import trace

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import blocks_of, fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import ToolRequest
from otel_claude_agent.export.global_provider import sdk_provider_behind
from otel_claude_agent.spans import names
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.operations import HandWrittenLoop, ModelCall, ToolCall, reported_failure
from otel_claude_agent.tracing.origin import Origin, Parent, SpanAncestry
from otel_claude_agent.wire.messages import since_the_model_spoke

MAX_AWAITED = 5000
"""Past this, the oldest is forgotten. Some are never answered, as when a tool only shapes the output."""
SAME_CALL = 3
"""The `likeness` of a call with the same name and the same arguments."""
_MAX_ARGUMENT_BYTES = 16 * 2**20
_MADE_UP_MESSAGES = 6
"""A framework may add turns of its own making after the results."""
_SEARCHED_FROM_OTHER_THREADS = 256


@dataclass(slots=True)
class AwaitedTool:
    """A tool call that a model has asked for. It may be kept for long, so it holds none of the calls."""

    request: ToolRequest
    loop: Parent
    """Where the spans of its loop hang."""
    asked_ns: int
    tracer: trace.Tracer | None
    conversation_id: str | None
    asked_by: SpanAncestry
    has_span: bool = False
    has_other_span: bool = False
    """Whether a framework has made a span for it."""


class _Awaited(Recent[str, AwaitedTool]):
    """The awaited tools, by the id of the call."""

    def __init__(self) -> None:
        super().__init__(MAX_AWAITED, _MAX_ARGUMENT_BYTES)


_latest: ContextVar[tuple[int, tuple[str, ...]]] = ContextVar("otel_claude_latest_tools", default=(0, ()))
"""The last model call of this task or thread that asked for tools, by its start, and their ids."""


@guarded
def expect(call: ModelCall, block: Any) -> AwaitedTool | None:
    """Note a block of a response, if it is a `tool_use`."""
    fields = fields_of(block)
    call_id = text_of(fields.get("id")) if fields.get("type") == "tool_use" else None
    if not call_id:
        return None
    call.asks_for_tools = True
    loop = call.origin.parent
    if loop is None:
        if call.is_open and _may_be_a_loop(call.request.params):
            HandWrittenLoop(call)
        loop = call.origin.parent or Parent(call.record.span.get_span_context(), call.ancestry)
    _watch_for_other_spans()
    request = ToolRequest(text_of(fields.get("name")) or "unknown", call_id, fields.get("input"))
    tool = AwaitedTool(request, loop, time_ns(), call.tracer, call.record.conversation_id, call.ancestry)
    owner.current().memory(_Awaited).put(call_id, tool, len(repr(request.arguments)))
    started_ns, ids = _latest.get()
    _latest.set((call.start_ns, (*ids, call_id) if started_ns == call.start_ns else (call_id,)))
    return tool


def settle(messages: Any, origin: Origin) -> Origin:
    """Give a span to each awaited tool that a request answers, and return the origin for that request."""
    awaited = owner.current().memory(_Awaited)
    if not awaited:
        return origin
    new = list_of(messages)[-len(since_the_model_spoke(messages)) - _MADE_UP_MESSAGES :]
    for result in itertools.chain(_tool_results_in(new), _answers_in_text(new, awaited)):
        tool = awaited.take(text_of(result.get("tool_use_id")) or "")
        if tool is None:
            continue
        origin = origin if origin.parent else origin.under(tool.loop)
        if not tool.has_span:
            _infer_span(tool, result, origin)
    return origin


def _answers_in_text(messages: Sequence[Any], awaited: _Awaited) -> Iterator[Mapping[str, Any]]:
    """Results made of plain text, for the tools that this task's last call asked for and that still wait.

    Some frameworks, such as smolagents, retell a tool call with its id, and give its outcome as the user.
    """
    waiting = [call_id for call_id in _latest.get()[1] if call_id in awaited]
    if not waiting:
        return
    retold = [text for message in messages for text in _texts_of(message)]
    outcome = "\n".join(text for message in since_the_model_spoke(messages) for text in _texts_of(message))
    for call_id in waiting:
        if any(call_id in text for text in retold):
            yield {"tool_use_id": call_id, "content": outcome}


def _texts_of(message: Any) -> list[str]:
    blocks = map(fields_of, blocks_of(fields_of(message).get("content")))
    return [text for block in blocks if (text := text_of(block.get("text")))]


def _tool_results_in(messages: Sequence[Any]) -> Iterator[Mapping[str, Any]]:
    for message in messages:
        for block in map(fields_of, list_of(fields_of(message).get("content"))):
            if block.get("type") == "tool_result":
                yield block


def _infer_span(tool: AwaitedTool, result: Mapping[str, Any], origin: Origin) -> None:
    """The span of a tool that ran unseen: from just after the call that asked for it, until now."""
    tool.request.inferred = True
    start_ns = tool.asked_by.end_ns + 1000 if tool.asked_by.end_ns else tool.asked_ns
    call = ToolCall(
        tool.request,
        origin.under(tool.loop),
        start_ns,
        tool.tracer,
        tool.conversation_id,
        is_only_shown=tool.has_other_span,
    )
    content = result.get("content")
    call.finish(content, reported_failure(content) if result.get("is_error") else None)


def start_tool(
    request: ToolRequest,
    origin: Origin,
    tracer: trace.Tracer | None = None,
    conversation_id: str | None = None,
) -> ToolCall:
    """Start the span of a tool that is seen to run, in place of the awaited call if there is one."""
    awaited = owner.current().memory(_Awaited)
    tool = awaited.get(request.call_id) if request.call_id else _find(awaited, request, origin)
    if tool is None:
        return ToolCall(request, origin, None, tracer, conversation_id)
    tool.has_span = True
    request.name, request.call_id = tool.request.name, tool.request.call_id
    runner = tool.loop.ancestry and tool.loop.ancestry.running
    has_left_its_runner = (
        runner and origin.operation is not runner and not isinstance(runner, HandWrittenLoop)
    )
    if has_left_its_runner or not origin.parent:
        origin = origin.under(tool.loop)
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


def _find(awaited: _Awaited, running: ToolRequest, origin: Origin) -> AwaitedTool | None:
    own = [tool for call_id in _latest.get()[1] if (tool := awaited.get(call_id)) and not tool.has_span]
    best = max(own, key=lambda tool: likeness(tool.request, running), default=None)
    if best is not None and likeness(best.request, running):
        return best
    # A thread of a pool does not inherit the context in which the model was called.
    trace_id = trace.get_current_span(origin.context).get_span_context().trace_id
    for tool in awaited.newest_first(_SEARCHED_FROM_OTHER_THREADS):
        if tool.has_span or likeness(tool.request, running) != SAME_CALL:
            continue
        if not trace_id or trace_id == tool.loop.span.trace_id:
            return tool
    return None


def _may_be_a_loop(params: Mapping[str, Any]) -> bool:
    """A tool that is forced only shapes the output."""
    return bool(params.get("tools")) and fields_of(params.get("tool_choice")).get("type") != "tool"


_watched: weakref.WeakSet[Any] = weakref.WeakSet()


@guarded
def _watch_for_other_spans() -> None:
    options = owner.current().options
    provider = sdk_provider_behind(options.tracer_provider or trace.get_tracer_provider())
    if provider is not None and provider not in _watched:
        from otel_claude_agent.export.providers import watch

        _watched.add(provider)
        watch(provider, _note_other_span)


def _note_other_span(span: Any) -> None:
    """A framework's own span for a tool takes the place of the one that we would infer."""
    attributes = span.attributes or {}
    if attributes.get(names.OPERATION) != names.EXECUTE_TOOL:
        return
    awaited = owner.current().memory(_Awaited)
    tool = awaited.get(str(attributes.get(names.TOOL_CALL_ID)))
    if tool is None:
        # With no id, it is the oldest call of that name: in this task, or else in this trace.
        own = [each for call_id in _latest.get()[1] if (each := awaited.get(call_id))]
        recent = reversed(awaited.newest_first(_SEARCHED_FROM_OTHER_THREADS))
        nearby = own + [each for each in recent if each.loop.span.trace_id == span.context.trace_id]
        name = attributes.get(names.TOOL_NAME)
        tool = next((each for each in nearby if each.request.name == name and not each.has_other_span), None)
    if tool:
        tool.has_other_span = True
