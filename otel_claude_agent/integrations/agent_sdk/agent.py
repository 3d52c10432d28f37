"""The main agent of a turn, or a subagent: its messages, sorted into model calls and tool calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import blocks_of, fields_of, list_of, text_of
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.agent_sdk import notices
from otel_claude_agent.integrations.agent_sdk.calls import AgentCalls, request_id_of
from otel_claude_agent.integrations.agent_sdk.requests import AgentRequests
from otel_claude_agent.integrations.agent_sdk.tools import ToolQueue
from otel_claude_agent.integrations.agent_sdk.turn_state import TurnState
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.operations import AgentRun
from otel_claude_agent.wire.transcripts import Transcript

_MADE_UP_BY_THE_CLI = "<synthetic>"
_MORE_TO_COME = (None, "tool_use", "max_tokens", "pause_turn")


class Agent:
    """The main agent of a turn, or a subagent. It sorts its messages into model calls and tool calls."""

    def __init__(
        self, run: AgentRun, state: TurnState, requests: AgentRequests, prompt: Any, system: str | None = None
    ) -> None:
        self.run = run
        self.calls = AgentCalls(run, state, requests, system)
        self.tools = ToolQueue(run, state.tools)
        self.noticed_failure: Failure | None = None
        self.last_ns = run.start_ns
        self.launched: dict[str, str] = {}
        """The subagents that saved tool results name, each with the id of its tool call."""
        self._state = state
        run.on_abandon = state.on_abandon
        self.calls.new_input = list(blocks_of(prompt)) if prompt else []

    @property
    def has_answered(self) -> bool:
        return bool(self.noticed_failure) or self.calls.last_response.stop_reason not in _MORE_TO_COME

    def on_entry(self, entry: Mapping[str, Any], at: int, *, saved: bool = False) -> None:
        self.last_ns = max(self.last_ns, at)
        kind, message = entry.get("type"), fields_of(entry.get("message"))
        if kind == "assistant" and message.get("model") == _MADE_UP_BY_THE_CLI:
            self._on_notice(entry, at)
        elif kind == "assistant":
            self.noticed_failure = None
            self.calls.on_message(entry, at, saved=saved)
            for block in map(fields_of, list_of(message.get("content"))):
                if block.get("type") == "tool_use" and (call_id := text_of(block.get("id"))):
                    name = text_of(block.get("name")) or "unknown"
                    self.tools.on_asked(ToolRequest(name, call_id, block.get("input")), at)
        elif kind == "user":
            self.calls.finish_final()
            for block in map(fields_of, list_of(message.get("content"))):
                self._on_tool_result(block, entry, at)
        elif entry.get("subtype") == "compact_boundary" and self._is_new(entry.get("uuid")):
            self.run.add_event(names.COMPACTION_EVENT, notices.of_compaction(entry), at)
            self.calls.requests.counters.reset()
            self.calls.note_moment(at)

    def read(self, transcript: Transcript, since_ns: int, until_ns: int) -> None:
        for entry, at in transcript.entries(since_ns, until_ns):
            self.on_entry(entry, at, saved=True)

    @property
    def has_tool_ahead_of_call(self) -> bool:
        """Whether to wait for the transcript, so that a call ends before its tools are announced."""
        calls = self.calls
        if calls.latest is not None or not (calls.open or calls.awaiting_request):
            return False
        waiting = self.tools.unannounced()
        # No frame may come for as long as a tool runs. A wait does not hold up one that the CLI runs itself.
        if calls.awaiting_request and any(not name.startswith("mcp__") for name in waiting):
            return True
        return bool(waiting) and self.run.audience.wants_order

    def report_progress(self, *, may_wait: bool = True) -> None:
        """End the calls and announce the tools that are due. A call is reported before its tools."""
        calls = self.calls
        if calls.open or calls.awaiting_request:
            calls.finish_final()
        if calls.latest is None and not (may_wait and self.has_tool_ahead_of_call):
            self.tools.announce()

    def stop_work(self, failure: Failure | None, at: int, *, cut_short: bool) -> None:
        self.calls.finish_all(failure, at, cut_short=cut_short)
        died = failure is not None and failure.type == notices.CLI_EXITED
        self.tools.finish_all(Failure(notices.CLI_EXITED if died else notices.INTERRUPTED), at)

    def _on_tool_result(self, block: Mapping[str, Any], entry: Mapping[str, Any], at: int) -> None:
        call_id = text_of(block.get("tool_use_id")) or ""
        if tool := self.tools.unfinished.get(call_id):
            self.tools.on_result(tool, block, notices.of_tool(block, entry), at)
            self.calls.new_input.append(block)
            self.calls.note_moment(at)
            if agent_id := text_of(fields_of(entry.get("toolUseResult")).get("agentId")):
                self.launched[agent_id] = call_id

    def _on_notice(self, entry: Mapping[str, Any], at: int) -> None:
        if failure := notices.of_notice(entry):
            self.noticed_failure = failure
            if self._is_new(fields_of(entry.get("message")).get("id")):
                self.calls.on_rejection(failure, request_id_of(entry), at)

    def _is_new(self, identifier: Any) -> bool:
        if not isinstance(identifier, str):
            return True
        is_new = identifier not in self._state.seen_ids
        self._state.seen_ids.add(identifier)
        return is_new
