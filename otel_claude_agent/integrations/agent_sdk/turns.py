"""One prompt and all that follows from it: also background subagents, and the answer to their reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.records import Failure, ToolRequest
from otel_claude_agent.integrations.agent_sdk import notices
from otel_claude_agent.integrations.agent_sdk.agent import Agent
from otel_claude_agent.integrations.agent_sdk.calls import ObservedCall
from otel_claude_agent.integrations.agent_sdk.requests import AgentRequests
from otel_claude_agent.integrations.agent_sdk.subagents import Subagent, Subagents
from otel_claude_agent.integrations.agent_sdk.turn_state import TurnState
from otel_claude_agent.integrations.agent_sdk.unseen_calls import UnseenCalls
from otel_claude_agent.spans import names
from otel_claude_agent.spans.light_span import LightSpan
from otel_claude_agent.tracing.operations import AgentRun, ToolCall
from otel_claude_agent.tracing.origin import Origin
from otel_claude_agent.wire.transcripts import MILLISECOND, Transcripts

_TASK_ENDINGS = ("completed", "failed", "stopped", "killed")


@dataclass(slots=True, eq=False)
class UserPrompt:
    """A prompt that the program has written to the CLI."""

    origin: Origin | None
    """None if it is not to be traced."""
    asked_ns: int
    content: Any = None
    conversation_id: str | None = None
    """The program's own."""


class Turn:
    """One prompt and all the work that follows from it. Its span is the main agent's."""

    def __init__(
        self,
        prompt: UserPrompt,
        origin: Origin,
        state: TurnState,
        transcripts: Transcripts,
        requests: AgentRequests,
        system: str | None,
    ) -> None:
        self.run = AgentRun(
            origin, prompt=prompt.content, start_ns=prompt.asked_ns, conversation_id=prompt.conversation_id
        )
        self.state = state
        self.main = Agent(self.run, state, requests, prompt.content, system)
        self.subagents = Subagents(self.main, state, transcripts)
        self.unseen_calls = UnseenCalls(self.run, state.endpoint)
        self.refusal: Failure | None = None
        """Why a policy has asked to interrupt it."""
        self.has_stopped_subagents = False
        self._transcripts = transcripts
        self._failure: Failure | None = None
        self._answer: str | None = None
        # A span processor of the program's may have set one too.
        span = self.run.record.span
        on_span = {} if isinstance(span, LightSpan) else getattr(span, "attributes", {})
        own = self.run.record.conversation_id or on_span.get(names.CONVERSATION_ID)
        self._own_conversation_id = text_of(own)

    def identify(self, session_id: str | None, model: str | None) -> None:
        self.state.model = self.main.calls.model = model
        if conversation_id := self._own_conversation_id or session_id:
            self.run.set_conversation(conversation_id)

    def agents(self) -> tuple[Agent, ...]:
        return (self.main, *(each.agent for each in self.subagents.open if each.agent))

    def gaps(self) -> list[ObservedCall]:
        """The calls whose output count is still unknown."""
        return [call for agent in self.agents() for call in agent.calls.open.values() if not call.is_final]

    def catch_up(self, until_ns: int) -> None:
        """Read what the transcripts have gained, and end the spans that are complete."""
        if self.main.calls.await_usage:
            self.read_main_transcript(until_ns)
        self.main.report_progress()
        if self.subagents.open or self.main.launched:
            self.subagents.catch_up(until_ns)

    def read_main_transcript(self, until_ns: int) -> None:
        if transcript := self._transcripts.main():
            self.main.read(transcript, self.run.start_ns - MILLISECOND, until_ns)

    def on_sign_of_work(self, frame: Mapping[str, Any], at: int) -> None:
        """A system frame that says that the main agent retries, makes a request or compacts."""
        calls, subtype, status = self.main.calls, frame.get("subtype"), frame.get("status")
        if subtype == "api_retry":
            calls.on_retry(frame, at)
        elif status == "requesting":
            calls.on_requesting(at)
        elif status == "compacting":
            self.unseen_calls.on_compacting(calls.take_announced(), at)
        else:
            self.unseen_calls.on_compacted(at)
            self.main.on_entry(frame, at)

    def on_compacted(self, at: int) -> None:
        self.unseen_calls.on_compacted(at)
        self.main.calls.note_moment(at)

    def on_result(self, result: Mapping[str, Any], at: int) -> None:
        self._failure = notices.of_result(result, self.main.noticed_failure) or self._failure
        self._answer = None if self._failure else text_of(result.get("result"))
        self.main.last_ns = max(self.main.last_ns, at)
        self.state.totals.doubts_output |= bool(self._failure and self._failure.type == notices.INTERRUPTED)

    def fill_only_gap(self, stop_reason: str | None) -> None:
        """If one call alone lacks its output count, the CLI's totals give it. `stop_reason` is the turn's."""
        gaps = self.gaps()
        if len(gaps) != 1 or (usage := gaps[0].response.usage) is None:
            return
        if (output := self.state.totals.output_of_only_gap(usage)) is not None:
            usage.output_tokens = output
            if gaps[0].response is self.main.calls.last_response:
                gaps[0].response.stop_reason = stop_reason

    def rest(self) -> None:
        """The main agent has given its result."""
        self.main.stop_work(self._failure, self.main.last_ns, cut_short=self._failure is not None)
        self.subagents.catch_up(self.main.last_ns)

    def cut_short(self, failure: Failure | None, at: int) -> None:
        """The main agent will give no result."""
        self._failure = failure or self.main.noticed_failure or self._failure
        self.main.last_ns = max(self.main.last_ns, at)
        self.subagents.finish_all(failure, at)
        self.main.stop_work(failure, at, cut_short=True)

    def finish(self, at: int, *, reconcile: bool) -> None:
        self.subagents.finish_all(None, at)
        end_ns = max(self.main.last_ns, self.subagents.last_ns)
        self.unseen_calls.finish(self.state.totals.settle() if reconcile else (), end_ns)
        was_interrupted = self._failure is not None and self._failure.type == notices.INTERRUPTED
        # The CLI may finish the turn before it hears of an interrupt.
        is_refused = self.refusal is not None and (was_interrupted or self.has_stopped_subagents)
        failure = self.refusal if is_refused else self._failure
        self.run.finish(failure, end_ns, self._answer)


class Turns:
    """The open turns of one session, and which of them a prompt or a frame belongs to."""

    def __init__(self, new_turn: Callable[[UserPrompt], Turn | None]) -> None:
        self.open: list[Turn] = []
        self.at_work: Turn | None = None
        """None between turns, and during one that is not traced."""
        self._new_turn = new_turn
        self._is_busy = False
        self._answering: UserPrompt | None = None
        self._queued: list[UserPrompt] = []
        self._last = UserPrompt(None, 0)

    def ask(self, prompt: UserPrompt) -> None:
        self._queued.append(prompt)
        if len(self._queued) == 1:
            self.begin_queued()

    def opened_for(self, prompt: UserPrompt) -> Turn | None:
        """None if the prompt is waiting for another turn to end."""
        return self.at_work if prompt is self._answering else None

    def withdraw(self, prompt: UserPrompt) -> Turn | None:
        """Forget a prompt that never reached the CLI. Returns the turn that had been opened for it."""
        if prompt in self._queued:
            self._queued.remove(prompt)
        if prompt is not self._answering:
            return None
        turn, self.at_work, self._answering, self._is_busy = self.at_work, None, None, False
        if turn:
            self.open.remove(turn)
        return turn

    def begin_queued(self) -> None:
        """The CLI makes one turn of all the prompts that have waited."""
        if self._queued and not self._is_busy:
            self._answering = next((each for each in self._queued if each.origin), self._queued[0])
            self._queued.clear()
            self._begin(self._answering)

    def absorb_queued(self, at: int) -> None:
        """Prompts that are waiting when tools finish go into the running turn, with the tools' results."""
        self._queued = [prompt for prompt in self._queued if prompt.asked_ns > at]

    def begin_unasked(self, at: int) -> None:
        """The main agent is at work: if on no prompt, then on the report of some background task."""
        self.begin_queued()
        if self._is_busy:
            return
        if not self.open:
            self._begin(UserPrompt(self._last.origin, at, None, self._last.conversation_id))
            return
        reported = max(self.open, key=lambda turn: turn.subagents.last_ns)
        reported.main.calls.note_moment(at)
        self.at_work, self._is_busy = reported, True

    def take_finished(self, *, was_unasked: bool) -> list[Turn]:
        """At a result. One that answers no prompt leaves the turn of a prompt at work."""
        if not (was_unasked and self._answering):
            self.at_work, self._answering, self._is_busy = None, None, False
        over = [turn for turn in self.open if turn is not self.at_work and not turn.subagents.running]
        self.open = [turn for turn in self.open if turn not in over]
        return over

    def take_all(self) -> list[Turn]:
        over, self.open = self.open, []
        self.at_work, self._answering, self._is_busy = None, None, False
        self._queued.clear()
        self._last = UserPrompt(None, 0)
        return over

    def on_task_frame(self, frame: Mapping[str, Any], at: int) -> None:
        subtype, task_id = frame.get("subtype"), text_of(frame.get("task_id"))
        if subtype == "task_started" and frame.get("task_type") == "local_agent":
            call_id, parent_id = text_of(frame.get("tool_use_id")), text_of(frame.get("parent_task_id"))
            owners = (
                turn for turn in self.open if call_id in turn.state.tools or turn.subagents.find(parent_id)
            )
            next(owners, self.open[-1]).subagents.start(task_id, call_id, frame, at)
            return
        status = frame.get("status") or fields_of(frame.get("patch")).get("status")
        for turn in self.open:
            if subagent := turn.subagents.find(task_id):
                subagent.tool_names.add(text_of(frame.get("last_tool_name")))
                if status in _TASK_ENDINGS:
                    turn.subagents.end(subagent, notices.of_task(status), at)

    def on_subagent_frame(self, call_id: str, frame: Mapping[str, Any], at: int) -> None:
        retry = frame.get("subagent_retry")
        task_id = text_of(frame.get("agent_id") or fields_of(retry).get("agent_id"))
        is_answer = frame.get("type") == "assistant"
        for turn in self.open:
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

    def running_tool(self, asked: ToolRequest, agent_id: str | None, guess: bool) -> ToolCall | None:
        """The span of a tool that is seen to run. Unless `guess`, None while it is unclear whose it is."""
        now = time_ns()
        callers: list[tuple[Turn, Subagent]] = []
        for turn in self.open:
            turn.catch_up(now)
            if tool := turn.state.tools.get(asked.call_id or ""):
                return tool.queue.span_of(tool, now)
            found = (
                [turn.subagents.find(agent_id)] if agent_id else turn.subagents.possible_callers(asked.name)
            )
            callers += ((turn, subagent) for subagent in found if subagent)
        if not callers or (len(callers) > 1 and not guess):
            return None
        turn, subagent = callers[-1]
        agent = turn.subagents.adopt(subagent, anywhere=guess)
        return agent.tools.span_of(agent.tools.on_asked(asked, now), now) if agent else None

    def _begin(self, prompt: UserPrompt) -> None:
        self._last, self._is_busy = prompt, True
        self.at_work = self._new_turn(prompt)
        if self.at_work:
            self.open.append(self.at_work)
