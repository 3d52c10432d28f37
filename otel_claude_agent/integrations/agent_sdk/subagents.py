"""The subagents of one turn, at any depth.

Their frames have no final usage, a foreground one sends none for its last call, and a nested one sends none
at all. What is missing comes from their transcripts.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import fields_of, text_of
from otel_claude_agent.core.records import Failure
from otel_claude_agent.integrations.agent_sdk import notices
from otel_claude_agent.integrations.agent_sdk.agent import Agent
from otel_claude_agent.integrations.agent_sdk.requests import AgentRequests
from otel_claude_agent.integrations.agent_sdk.tools import AskedTool
from otel_claude_agent.integrations.agent_sdk.turn_state import TurnState
from otel_claude_agent.tracing.operations import AgentRun
from otel_claude_agent.wire.transcripts import BRIEF_WAIT_NS, LATE_NS, MILLISECOND, Transcript, Transcripts


@dataclass(slots=True, eq=False)
class Subagent:
    """One subagent, from the first sign of it until its span ends."""

    task_id: str | None
    call_id: str | None
    start_ns: int
    name: str | None = None
    prompt: str | None = None
    agent: Agent | None = None
    """None until the tool call that started it is known."""
    tool: AskedTool | None = None
    transcript: Transcript | None = None
    is_task: bool = False
    """Whether the CLI announced it, and so will announce its end."""
    sends_frames: bool = False
    tool_names: set[str | None] = field(default_factory=set)
    end_ns: int | None = None
    failure: Failure | None = None

    @property
    def is_accounted_for(self) -> bool:
        agent = self.agent
        if self.end_ns is None or agent is None or agent.calls.open or not agent.has_answered:
            return False
        # An answer long before its end may not be its last: a hook, for one, can make it go on.
        return self.end_ns - agent.last_ns < LATE_NS or time_ns() > self.end_ns + BRIEF_WAIT_NS


class Subagents:
    """The subagents of one turn. It reads their transcripts, and opens and ends their spans."""

    def __init__(self, main: Agent, state: TurnState, transcripts: Transcripts) -> None:
        self.open: list[Subagent] = []
        self.last_ns = 0
        """When the last of them ended."""
        self._main = main
        self._state = state
        self._transcripts = transcripts
        self._known: set[str | None] = set()

    @property
    def running(self) -> bool:
        return any(subagent.end_ns is None for subagent in self.open)

    def await_usage(self, ended_since_ns: int) -> bool:
        """Whether one that ended after that time still lacks some of its usage."""
        ended = (subagent for subagent in self.open if (subagent.end_ns or 0) > ended_since_ns)
        return any(not subagent.is_accounted_for for subagent in ended)

    def find(self, task_id: str | None, call_id: str | None = None) -> Subagent | None:
        for subagent in reversed(self.open):
            if (task_id and subagent.task_id == task_id) or (call_id and subagent.call_id == call_id):
                return subagent
        return None

    def start(self, task_id: str | None, call_id: str | None, frame: Mapping[str, Any], at: int) -> Subagent:
        subagent = self.find(None, call_id)
        if subagent is None:
            name, prompt = text_of(frame.get("subagent_type")), text_of(frame.get("prompt"))
            subagent = Subagent(task_id, call_id, at, name, prompt)
            self.open.append(subagent)
            self._known.add(call_id)
        subagent.task_id = subagent.task_id or task_id
        subagent.is_task = subagent.is_task or frame.get("subtype") == "task_started"
        if call_id is None:
            self.adopt(subagent, anywhere=True)
        return subagent

    def start_unannounced(self, call_id: str, frame: Mapping[str, Any]) -> Subagent | None:
        """For work that a tool hands to an agent without a task, as a forked skill does."""
        if call_id in self._known or (tool := self._state.tools.get(call_id)) is None:
            return None
        return self.start(text_of(frame.get("agent_id")), call_id, frame, tool.start_ns)

    def end(self, subagent: Subagent, failure: Failure | None, at: int) -> None:
        if subagent.end_ns is None:
            subagent.end_ns, subagent.failure = at, failure
            self._state.totals.doubts_output |= bool(failure and failure.type == notices.INTERRUPTED)

    def catch_up(self, until_ns: int) -> None:
        self._discover(self._main)
        # The list grows meanwhile, and a parent comes before its children.
        for subagent in self.open:
            # A call is reported before the subagent that it asks for.
            is_reported = self._main.calls.latest is None and not self._main.has_tool_ahead_of_call
            if is_reported or subagent.call_id not in self._main.tools.unfinished:
                self.adopt(subagent)
            if subagent.agent:
                self._read_transcript(subagent, subagent.agent, until_ns)
        for subagent in self.open[::-1]:
            if subagent.end_ns and subagent.is_accounted_for and not self._children_of(subagent):
                self._finish(subagent, subagent.end_ns)

    def finish_all(self, failure: Failure | None, at: int) -> None:
        for subagent in self.open:
            self.adopt(subagent, anywhere=True)
        self.catch_up(at)
        for subagent in self.open[::-1]:
            if subagent.agent and subagent.agent.has_answered:
                self.end(subagent, None, subagent.agent.last_ns)
            self.end(subagent, failure or Failure(notices.INTERRUPTED), at)
            self._finish(subagent, subagent.end_ns or at)

    def possible_callers(self, tool_name: str) -> list[Subagent]:
        """Those that may be running a tool that no frame has announced."""
        unseen = [each for each in self.open if each.end_ns is None and not each.sends_frames]
        return [each for each in unseen if tool_name in each.tool_names] or unseen

    def adopt(self, subagent: Subagent, *, anywhere: bool = False) -> Agent | None:
        """Open its span under its tool call, or with `anywhere` under the turn if that call is not known."""
        tool = self._state.tools.get(subagent.call_id or "")
        if subagent.agent or not (tool or anywhere):
            return subagent.agent
        parent = tool.queue.span_of(tool, subagent.start_ns) if tool else self._main.run
        arguments = fields_of(tool.request.arguments if tool else None)
        name = subagent.name or text_of(arguments.get("subagent_type"))
        prompt = subagent.prompt or text_of(arguments.get("prompt"))
        start_ns = max(subagent.start_ns, parent.start_ns)
        run = AgentRun(parent.as_parent(), name=name, prompt=prompt, start_ns=start_ns)
        requests = AgentRequests(self._main.calls.requests.launch, lambda: self._path_of(subagent))
        subagent.tool, subagent.agent = tool, Agent(run, self._state, requests, prompt)
        return subagent.agent

    def _read_transcript(self, subagent: Subagent, agent: Agent, until_ns: int) -> None:
        if subagent.transcript is None and subagent.task_id:
            subagent.transcript = self._transcripts.of_subagent(subagent.task_id)
        if subagent.transcript:
            # A subagent that is resumed or forked has earlier calls in its file.
            agent.read(subagent.transcript, agent.run.start_ns - MILLISECOND, until_ns)
        agent.report_progress()
        self._discover(agent)
        self._end_with_its_tool(subagent)

    def _path_of(self, subagent: Subagent) -> Path | None:
        transcript = subagent.transcript or self._transcripts.of_subagent(subagent.task_id or "")
        return transcript.path if transcript else None

    def _discover(self, agent: Agent) -> None:
        """Those that started when no frame was read any more."""
        while agent.launched:
            task_id, call_id = agent.launched.popitem()
            self.start_unannounced(call_id, {"agent_id": task_id})

    def _end_with_its_tool(self, subagent: Subagent) -> None:
        tool = subagent.tool
        if tool and tool.end_ns and (tool.failure or not subagent.is_task):
            self.end(subagent, tool.failure, tool.end_ns)

    def _children_of(self, parent: Subagent) -> list[Subagent]:
        run = parent.agent.run if parent.agent else None
        return [each for each in self.open if each.agent and run and each.agent.run.agent is run.totals]

    def _finish(self, subagent: Subagent, at: int) -> None:
        self.open.remove(subagent)
        self.last_ns = max(self.last_ns, at)
        if agent := subagent.agent:
            failure = agent.noticed_failure or subagent.failure
            agent.stop_work(failure, at, cut_short=failure is not None)
            agent.run.finish(
                failure, max(at, agent.last_ns), None if failure else agent.calls.last_response.content
            )
