"""Which subagent a frame or a tool call belongs to, among the turns that are open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from time import time_ns
from typing import Any

from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.genai.records import ToolRequest
from otel_claude_agent.genai.tool_call import ToolCall
from otel_claude_agent.integrations.agent_sdk import failures
from otel_claude_agent.integrations.agent_sdk.clock import MILLISECOND
from otel_claude_agent.integrations.agent_sdk.subagents import Subagent
from otel_claude_agent.integrations.agent_sdk.turn import Turn

_ENDED = ("completed", "failed", "stopped", "killed")


def on_task_frame(turns: Sequence[Turn], frame: Mapping[str, Any], at: int) -> None:
    subtype, task_id = frame.get("subtype"), text_of(frame.get("task_id"))
    if subtype == "task_started" and frame.get("task_type") == "local_agent":
        call_id, parent_id = text_of(frame.get("tool_use_id")), text_of(frame.get("parent_task_id"))
        owners = (turn for turn in turns if call_id in turn.shared.tools or turn.subagents.find(parent_id))
        next(owners, turns[-1]).subagents.start(task_id, call_id, frame, at)
        return
    status = frame.get("status") or fields_of(frame.get("patch")).get("status")
    for turn in turns:
        if subagent := turn.subagents.find(task_id):
            subagent.tool_names.add(text_of(frame.get("last_tool_name")))
            if status in _ENDED:
                turn.subagents.end(subagent, failures.of_task(status), at)


def on_subagent_frame(turns: Sequence[Turn], call_id: str, frame: Mapping[str, Any], at: int) -> None:
    retry = frame.get("subagent_retry")
    task_id = text_of(frame.get("agent_id") or fields_of(retry).get("agent_id"))
    is_answer = frame.get("type") == "assistant"
    for turn in turns:
        subagents = turn.subagents
        subagent = subagents.find(task_id) or subagents.find(None, call_id)
        if subagent is None and is_answer:
            subagent = subagents.start_unannounced(call_id, frame)
        if subagent is None:
            continue
        subagent.sends_frames |= is_answer
        # What has been saved meanwhile happened first.
        turn.catch_up(at - MILLISECOND)
        agent = subagents.adopt(subagent) if is_answer or retry else subagent.agent
        if agent and retry:
            agent.calls.on_retry(retry, at)
        elif agent:
            agent.on_entry(frame, at)
        return


def running_tool(
    turns: Sequence[Turn], asked: ToolRequest, agent_id: str | None, guess: bool
) -> ToolCall | None:
    """The span of a tool that is seen to run. Unless `guess`, None while it is not clear whose tool it is."""
    now = time_ns()
    callers: list[tuple[Turn, Subagent]] = []
    for turn in turns:
        turn.catch_up(now)
        if tool := turn.shared.tools.get(asked.call_id or ""):
            return tool.queue.span_of(tool, now)
        found = [turn.subagents.find(agent_id)] if agent_id else turn.subagents.possible_callers(asked.name)
        callers += ((turn, subagent) for subagent in found if subagent)
    if not callers or (len(callers) > 1 and not guess):
        return None
    turn, subagent = callers[-1]
    agent = turn.subagents.adopt(subagent, anywhere=guess)
    return agent.tools.span_of(agent.tools.on_asked(asked, now), now) if agent else None
