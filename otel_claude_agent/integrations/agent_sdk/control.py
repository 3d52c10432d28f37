"""What the CLI asks of the program: leave to run a tool, and the run of an in-process tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from time import monotonic
from typing import Any

import anyio

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.genai import hosted_tools, names
from otel_claude_agent.genai.records import ToolRequest
from otel_claude_agent.genai.tool_call import ToolCall
from otel_claude_agent.integrations.agent_sdk.session import Session
from otel_claude_agent.integrations.agent_sdk.transcripts import BRIEF_WAIT_NS, POLL_SECONDS


async def answer(session: Session, handle: Callable[[Any], Awaitable[Any]], frame: Any) -> Any:
    """Each request is answered in a task of its own."""
    hosted_tools.asked_by_agent.set(True)
    request = fields_of(fields_of(frame).get("request"))
    message = fields_of(request.get("message"))
    params = fields_of(message.get("params"))
    if request.get("subtype") == "can_use_tool" and (call_id := text_of(request.get("tool_use_id"))):
        asked = ToolRequest(text_of(request.get("tool_name")) or "unknown", call_id, request.get("input"))
        call = await _find_call(session, asked, text_of(request.get("agent_id")))
        return await (_await_permission(call, handle, frame) if call else handle(frame))
    if message.get("method") == "tools/call" and (call_id := hosted_tools.call_id_in(params.get("_meta"))):
        call = await _find_call(session, _as_the_model_asked(request, params, call_id), None)
        with hosted_tools.running(call_id, call):
            return await handle(frame)
    return await handle(frame)


def _as_the_model_asked(request: Mapping[str, Any], params: Mapping[str, Any], call_id: str) -> ToolRequest:
    name = f"mcp__{request.get('server_name')}__{params.get('name')}"
    return ToolRequest(name, call_id, params.get("arguments"))


async def _find_call(session: Session, asked: ToolRequest, agent_id: str | None) -> ToolCall | None:
    """A nested subagent sends no frames. When several could be the caller, only their transcripts tell."""
    deadline = monotonic() + BRIEF_WAIT_NS / 1e9
    while (call := session.running_tool(asked, agent_id)) is None and session.has_subagents:
        if monotonic() > deadline or not session.transcripts.expected:
            return session.running_tool(asked, agent_id, guess=True)
        await anyio.sleep(POLL_SECONDS)
    return call


async def _await_permission(call: ToolCall, handle: Callable[[Any], Awaitable[Any]], frame: Any) -> Any:
    began = monotonic()
    guarded(call.add_event)(names.PERMISSION_REQUESTED_EVENT, {})
    try:
        return await handle(frame)
    finally:
        waited = {names.PERMISSION_WAIT_MS: round((monotonic() - began) * 1000)}
        guarded(call.add_event)(names.PERMISSION_ANSWERED_EVENT, waited)
