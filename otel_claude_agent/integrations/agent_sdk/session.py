"""One connection to a CLI: which turn is at work, and when a turn is over."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from otel_claude_agent.control.review import origin_of_call
from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.agent_sdk import notices
from otel_claude_agent.integrations.agent_sdk.agent import Agent
from otel_claude_agent.integrations.agent_sdk.clock import FrameClock
from otel_claude_agent.integrations.agent_sdk.launch import Launch
from otel_claude_agent.integrations.agent_sdk.requests import AgentRequests
from otel_claude_agent.integrations.agent_sdk.steering import Steering
from otel_claude_agent.integrations.agent_sdk.turn_state import TurnState
from otel_claude_agent.integrations.agent_sdk.turns import Turn, Turns, UserPrompt
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.operations import ToolCall
from otel_claude_agent.wire.cli_totals import CliTotals, as_requested
from otel_claude_agent.wire.transcripts import BRIEF_WAIT_NS, FULL_WAIT_NS, Transcripts

_CONTROL_LINE = '{"type": "control_'
_NO_SESSION_IDS = ("", "default")


class CliSession:
    """Hears what the program writes to one CLI and the frames that come back, and sorts them into turns."""

    def __init__(self, launch: Launch, steering: Steering | None = None) -> None:
        self._steering = steering
        self.transcripts = Transcripts(launch.projects)
        self._launch = launch
        self._clock = FrameClock(shared_with_cli=launch.is_local)
        self._totals = CliTotals(starts_at_zero=launch.is_fresh)
        self._requests = AgentRequests(launch, self.transcripts.main_path)
        self._turns = Turns(self._new_turn)
        self._session_id: str | None = None
        self._model: str | None = None
        self._result: Mapping[str, Any] | None = None
        """The one that is held back until its turn is accounted for."""
        self._held_since_ns: int | None = None

    @property
    def has_subagents(self) -> bool:
        return any(turn.subagents.running for turn in self._turns.open)

    @guarded
    def on_written(self, line: str) -> UserPrompt | None:
        if line.startswith(_CONTROL_LINE):
            return None
        frame = fields_of(json.loads(line))
        if frame.get("type") != "user" or frame.get("shouldQuery") is False:
            return None
        own_id = None if frame.get("session_id") in _NO_SESSION_IDS else text_of(frame.get("session_id"))
        content = fields_of(frame.get("message")).get("content")
        prompt = UserPrompt(origin_of_call(), self._clock.now(), content, own_id)
        self._turns.ask(prompt)
        return prompt

    def before_send(self, prompt: UserPrompt) -> None:
        """Raises `RequestRefusedError` if a policy refuses the prompt."""
        if self._steering:
            self._steering.before_send(prompt, self._turns.opened_for(prompt))

    @guarded
    def on_unsent(self, prompt: UserPrompt, error: BaseException) -> None:
        turn = self._turns.withdraw(prompt)
        if turn is None and isinstance(error, RequestRefusedError):
            turn = self._new_turn(prompt)
        if turn:
            turn.cut_short(Failure.of(error), time_ns())
            turn.finish(time_ns(), reconcile=False)

    @guarded
    def on_frame(self, frame: Any) -> None:
        frame = fields_of(frame)
        kind, parent = frame.get("type"), text_of(frame.get("parent_tool_use_id"))
        if kind == "stream_event":
            if not parent and self._turns.at_work:
                self._on_stream_event(self._turns.at_work, fields_of(frame.get("event")))
            return
        at = self._clock.time_of(frame)
        if parent:
            self._turns.on_subagent_frame(parent, frame, at)
        elif kind == "system":
            self._on_system_frame(frame, at)
        elif kind == "result":
            self._on_result(frame, at)
        elif kind == "conversation_reset":
            self._totals.restart()
        elif kind == "error":
            self.close(notices.of_reader(frame))
        else:
            self._on_main_frame(frame, at)
        if kind != "assistant" or parent:
            self._catch_up(at)

    @guarded
    def awaits_transcript(self) -> bool:
        """Whether to hold the last frame back a little, so that the spans before it can end first."""
        if self._held_since_ns is None:
            return False
        now = time_ns()
        for turn in self._turns.open:
            turn.catch_up(now if self._result else self._held_since_ns + BRIEF_WAIT_NS)
        if self.transcripts.expected and self._lacks_usage(now, self._held_since_ns):
            return True
        for agent in self._agents_ahead():
            agent.report_progress(may_wait=False)
        result, self._result, self._held_since_ns = self._result, None, None
        if result is not None:
            self._conclude(result, now)
        return False

    @guarded
    def running_tool(
        self, asked: ToolRequest, agent_id: str | None, *, guess: bool = False
    ) -> ToolCall | None:
        return self._turns.running_tool(asked, agent_id, guess)

    @guarded
    def close(self, failure: Failure | None) -> None:
        now = time_ns()
        if self._result is not None:
            self._conclude(self._result, now)
        self._result = self._held_since_ns = None
        last = self._turns.at_work or next(reversed(self._turns.open), None)
        if last:
            last.read_main_transcript(now)
        for turn in self._turns.open:
            if turn is self._turns.at_work or turn.subagents.running:
                turn.cut_short(failure, now)
        turns = self._turns.take_all()
        for turn in turns:
            turn.finish(now, reconcile=turn is turns[-1])

    def _abandon(self, failure: Failure | None) -> None:
        self.close(failure or Failure(notices.PROCESS_EXIT))

    def _new_turn(self, prompt: UserPrompt) -> Turn | None:
        if prompt.origin is None:
            return None
        state = TurnState(self._launch.endpoint, self._totals, self._abandon)
        turn = Turn(
            prompt, prompt.origin, state, self.transcripts, self._requests, self._launch.system_prompt
        )
        turn.identify(self._session_id, self._model)
        return turn

    def _catch_up(self, at: int) -> None:
        for turn in self._turns.open:
            turn.catch_up(at)
            if self._steering:
                self._steering.after_step(turn, is_at_work=turn is self._turns.at_work and not self._result)
        if self._held_since_ns is None and self._agents_ahead():
            self._held_since_ns = time_ns()

    def _on_stream_event(self, turn: Turn, event: Mapping[str, Any]) -> None:
        """There is one for every few tokens, so most take no more than a count."""
        kind, calls = event.get("type"), turn.main.calls
        if kind == "content_block_delta":
            calls.on_output()
        elif kind == "message_delta":
            calls.on_stream_delta(event)
        elif kind == "message_start":
            calls.on_stream_start(event, self._clock.unstamped())
        elif kind == "message_stop":
            at = self._clock.unstamped()
            calls.on_stream_stop(at)
            self._catch_up(at)

    def _on_system_frame(self, frame: Mapping[str, Any], at: int) -> None:
        subtype, status = text_of(frame.get("subtype")) or "", frame.get("status")
        if subtype == "init":
            self._on_init(frame)
        elif subtype.startswith("task_") and self._turns.open:
            self._turns.on_task_frame(frame, at)
            self._held_since_ns = time_ns() if subtype == "task_notification" else None
        elif subtype in ("api_retry", "compact_boundary") or status in ("requesting", "compacting"):
            turn = self._working_turn(at)
            if turn:
                turn.on_sign_of_work(frame, at)
        elif "compact_result" in frame and self._turns.at_work:
            self._turns.at_work.on_compacted(at)

    def _on_init(self, frame: Mapping[str, Any]) -> None:
        session_id = text_of(frame.get("session_id"))
        if session_id != self._session_id:
            self._requests.counters.reset()
        self._session_id, self._model = session_id, as_requested(text_of(frame.get("model")) or "") or None
        self.transcripts.begin_turn(session_id)
        self._turns.begin_queued()
        if self._turns.at_work:
            self._turns.at_work.identify(session_id, self._model)

    def _on_main_frame(self, frame: Mapping[str, Any], at: int) -> None:
        kind = frame.get("type")
        if kind == "assistant" and (turn := self._working_turn(at)):
            turn.main.on_entry(frame, at)
        elif kind == "user" and (turn := self._turns.at_work):
            had_tools = bool(turn.main.tools.unfinished)
            turn.main.on_entry(frame, at)
            if had_tools and not turn.main.tools.unfinished:
                self._turns.absorb_queued(at)
        elif kind == "rate_limit_event" and self._turns.open:
            attributes = notices.of_rate_limit(frame)
            if attributes.get(names.RATE_LIMIT_STATUS) != "allowed":
                self._turns.open[-1].run.add_event(names.RATE_LIMIT_EVENT, attributes, at)

    def _working_turn(self, at: int) -> Turn | None:
        self._turns.begin_unasked(at)
        return self._turns.at_work

    def _on_result(self, result: Mapping[str, Any], at: int) -> None:
        bill, turn = self._totals.read_result(result), self._turns.at_work
        if turn:
            turn.on_result(result, at)
            if bill is None and turn.gaps():
                self._totals.add_billed_to_main_agent(self._model or "", result)
        if bill and self._turns.open:
            self._totals.add_billed(bill)
        self._result, self._held_since_ns = result, time_ns()
        if self._steering:
            self._steering.after_result()

    def _agents_ahead(self) -> list[Agent]:
        return [agent for turn in self._turns.open for agent in turn.agents() if agent.has_tool_ahead_of_call]

    def _lacks_usage(self, now: int, held_since_ns: int) -> bool:
        """Whether a transcript may yet bring missing usage, and it is not too late to wait for it."""
        if now < held_since_ns + BRIEF_WAIT_NS and self._agents_ahead():
            return True
        patience_ns = FULL_WAIT_NS if self._result else BRIEF_WAIT_NS
        if any(turn.subagents.await_usage(now - patience_ns) for turn in self._turns.open):
            return True
        turn = self._turns.at_work
        if self._result is None or turn is None:
            return False
        if not self.has_subagents:
            turn.fill_only_gap(text_of(self._result.get("stop_reason")))
        calls = turn.main.calls
        return (calls.await_usage or bool(calls.awaiting_request)) and now < held_since_ns + patience_ns

    def _conclude(self, result: Mapping[str, Any], now: int) -> None:
        if turn := self._turns.at_work:
            if not self.has_subagents:
                turn.fill_only_gap(text_of(result.get("stop_reason")))
            turn.rest()
        was_unasked = fields_of(result.get("origin")).get("kind") not in (None, "human")
        over = self._turns.take_finished(was_unasked=was_unasked)
        for turn in over:
            # While a subagent runs, the totals can hold calls that its transcript does not have yet.
            turn.finish(now, reconcile=turn is over[-1] and not self.has_subagents)
