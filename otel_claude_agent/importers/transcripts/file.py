"""The rows of one transcript or log, made into model calls with their tools, and the CLI's own totals."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import msgspec

from otel_claude_agent.core.fields import NO_FIELDS, code_of, fields_of, text_of
from otel_claude_agent.core.records import CallRecord, Failure, ModelRequest, ToolRecord, ToolRequest
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.importers.json_values import DAMAGE
from otel_claude_agent.importers.transcripts.answers import Answer, is_model_call
from otel_claude_agent.importers.transcripts.calls import Call, Invocation
from otel_claude_agent.importers.transcripts.content import TranscriptContent
from otel_claude_agent.importers.transcripts.rows import (
    ContentBlock,
    LogRow,
    Row,
    lines_of,
    relayed_row,
    row_of,
)
from otel_claude_agent.importers.transcripts.sizes import GrowingPrompt, SizedBlock, setup_of
from otel_claude_agent.importers.transcripts.totals import LoggedBill, SavedTotals
from otel_claude_agent.spans import names
from otel_claude_agent.wire.cli_totals import CliTotals
from otel_claude_agent.wire.transcripts import nanoseconds_of

NO_SESSION = "(no session)"

_PROJECT, _BRANCH = names.LABEL_PREFIX + "project", names.LABEL_PREFIX + "branch"
_COMPACTION = {
    "trigger": names.COMPACTION_TRIGGER,
    "preTokens": names.COMPACTION_TOKENS_BEFORE,
    "postTokens": names.COMPACTION_TOKENS_AFTER,
}
_histories = map(str, count())


@dataclass(slots=True, eq=False)
class _Agent:
    """What the main agent of a session, or one subagent, is in the middle of."""

    invocation: Invocation
    prompt: GrowingPrompt
    latest_ns: int
    is_relayed: bool
    history: str = field(default_factory=_histories.__next__)
    answer: Answer | None = None
    is_done: bool = False
    """A log has no row for a prompt. The first row after a result begins the next invocation."""
    asked_ns: int | None = None
    """When the first attempt at the next call began."""
    retries: list[StepEvent] = field(default_factory=list)


class TranscriptFile:
    """Reads one file. Its calls have their usage and sizes, and as yet no price."""

    def __init__(self, content: Container[str], *, is_log: bool, undated_ns: int) -> None:
        """`content` names the wanted attributes of content. `undated_ns` is for a log with no times."""
        self.calls: list[Call] = []
        self.saved_totals: list[SavedTotals] = []
        self.logged_bills: list[LoggedBill] = []
        self.launchers: dict[str, str] = {}
        """By a subagent's id, the id of the tool call that started it."""
        self.agent_types: dict[str, str] = {}
        self._content = TranscriptContent(content) if content else None
        self._is_log, self._undated_ns = is_log, undated_ns
        self._agents: dict[tuple[str | None, str | None], _Agent] = {}
        self._current: _Agent | None = None
        self._owners: dict[str | None, _Agent] = {}
        """By a row's id, whose row it is."""
        self._running_tools: dict[str | None, tuple[ToolRecord, int]] = {}
        """By their ids, each with a hash of its arguments."""
        self._setups: dict[str | None, list[SizedBlock]] = {}
        self._request: Row | None = None
        """The latest `api-request` row."""
        self._request_ids: set[str] = set()
        self._logged_totals: dict[str, CliTotals] = {}

    def read(self, blocks: Iterable[bytes], on_damage: Callable[[int], object]) -> None:
        """`on_damage` gets the number of each line that cannot be read."""
        for number, line in enumerate(lines_of(blocks), 1):
            try:
                row = row_of(line, self._is_log)
                if row is not None and row.type in _READERS:
                    _READERS[row.type](self, row, line)
            except DAMAGE:
                on_damage(number)
        for agent in self._agents.values():
            _end_answer(agent)
        for tool, _ in self._running_tools.values():
            tool.failure = Failure("unanswered")

    @property
    def is_undated(self) -> bool:
        """Whether it has calls with no times, as the logs of old versions do."""
        return not all(agent.prompt.sender.is_timed for agent in self._agents.values())

    # Whose row it is, and when.

    def _agent_of(self, row: Row) -> tuple[_Agent, int]:
        """Also returns the time of the agent's row before. `latest_ns` is now this row's."""
        agent_id = (row.agent_id or self._unnamed_subagent(row)) if row.is_sidechain else None
        agent = self._agents.get((row.session_id, agent_id))
        if row.timestamp:
            time_ns = nanoseconds_of(row.timestamp)
        elif self._is_log:
            time_ns = self._current.latest_ns if self._current else self._undated_ns
        else:
            raise ValueError("a row without its time")
        if agent is None:
            agent = self._agents[row.session_id, agent_id] = self._new_agent(row, agent_id, time_ns)
        elif agent.is_done:
            agent.invocation, agent.is_done = _invocation_of(row, time_ns, None), False
        self._current = self._owners[row.uuid] = agent
        before_ns, agent.latest_ns = agent.latest_ns, time_ns
        return agent, before_ns

    def _unnamed_subagent(self, row: Row) -> str:
        """Early versions kept subagents' rows among their session's, tied together only by their parents."""
        if row.parent_uuid is not None:
            owner = self._owners.get(row.parent_uuid) or self._current
            if owner and owner.invocation.agent_id:
                return owner.invocation.agent_id
        return f"from {row.uuid}"

    def _new_agent(self, row: Row, agent_id: str | None, time_ns: int) -> _Agent:
        # Early versions began a resumed session's file with the rows of the session before.
        resumed = self._owners.get(row.parent_uuid) if row.parent_uuid and not agent_id else None
        if resumed:
            _end_answer(resumed)
        prompt = resumed.prompt if resumed else GrowingPrompt(has_its_start=row.parent_uuid is None)
        launcher = row.parent_tool_use_id
        if agent_id and launcher:
            self.launchers[agent_id] = launcher
        if agent_id and isinstance(row, LogRow) and row.subagent_type:
            self.agent_types[agent_id] = row.subagent_type
        is_relayed = self._is_log or launcher is not None
        return _Agent(_invocation_of(row, time_ns, agent_id), prompt, time_ns, is_relayed)

    # Messages.

    def _read_user(self, row: Row, line: bytes) -> None:
        if row.message is None:
            raise ValueError("a row without its message")
        agent, _ = self._agent_of(row)
        content, has_results = row.message.content or "", False
        if isinstance(content, str):
            agent.prompt.add_text(len(content))
        else:
            for block in content:
                if block.type == "tool_result":
                    has_results = True
                    self._end_tool(agent, block, row)
                else:
                    agent.prompt.add_block(block)
        if not (has_results or row.is_meta or row.is_compact_summary or agent.invocation.agent_id):
            agent.invocation, agent.asked_ns = _invocation_of(row, agent.latest_ns, None), None
        if self._content:
            self._content.add_question(agent, line, has_results=has_results)

    def _read_assistant(self, row: Row, line: bytes) -> None:
        """An answer has a row for each of its blocks, and each repeats the usage so far."""
        message = row.message
        if message is None:
            raise ValueError("a row without its message")
        agent, before_ns = self._agent_of(row)
        answer = agent.answer
        if answer is None or not answer.goes_on_in(row, message):
            if not is_model_call(row, message):
                return
            _end_answer(agent)
            answer = agent.answer = Answer(
                self._begin_call(agent, row, before_ns), row, message, agent.prompt
            )
        call = answer.call
        for block in answer.add(message, agent.latest_ns):
            self._begin_tool(agent, call, block)
        if self._content and not call.record.failure:
            self._content.add_answer(call.record, line)

    def _begin_call(self, agent: _Agent, row: Row, before_ns: int) -> Call:
        # Without a row for the request, the call began with whatever came before it.
        start_ns = min(agent.asked_ns or before_ns, agent.latest_ns)
        request, self._request = self._request, None
        model = row.requested_model or (request and _model_in(request))
        record = CallRecord(ModelRequest(model or None, NO_FIELDS), start_ns=start_ns)
        call = Call("", agent.invocation, record, agent.history, row.request_ref, retries=agent.retries)
        call.has_request, call.is_relayed = row.request_ref in self._request_ids, agent.is_relayed
        agent.prompt.sender.is_timed &= row.timestamp is not None
        shape_hash = request.shape_hash if request else None
        agent.prompt.setup = self._setups.get(shape_hash, agent.prompt.setup)
        if self._content:
            self._content.begin_call(agent, record, shape_hash)
        agent.retries, agent.asked_ns = [], None
        self.calls.append(call)
        return call

    def _read_attachment(self, row: Row, line: bytes) -> None:
        if row.timestamp:
            agent, _ = self._agent_of(row)
            if row.rendered:
                agent.prompt.add_text(len(row.rendered))

    def _read_progress(self, row: Row, line: bytes) -> None:
        relayed = relayed_row(row)
        if relayed and relayed[0].type in ("user", "assistant"):
            _READERS[relayed[0].type](self, *relayed)
        elif row.timestamp:
            self._agent_of(row)  # It may be the parent of the next message.

    # Tools.

    def _begin_tool(self, agent: _Agent, call: Call, block: ContentBlock) -> None:
        if block.id not in self._running_tools:
            tool = ToolRecord(ToolRequest(block.name or "", block.id), start_ns=agent.latest_ns)
            agent.prompt.sender.called_tools.add(tool.request.name)
            call.tools.append(tool)
            self._running_tools[block.id] = tool, hash(bytes(block.input))
            if self._content:
                self._content.begin_tool(tool, block.input)

    def _read_tool_start(self, row: Row, line: bytes) -> None:
        if row.timestamp and row.tool_use_id in self._running_tools:
            self._running_tools[row.tool_use_id][0].start_ns = nanoseconds_of(row.timestamp)

    def _end_tool(self, agent: _Agent, result: ContentBlock, row: Row) -> None:
        subagent = getattr(row.tool_use_result, "agent_id", None)
        if subagent and result.tool_use_id:
            self.launchers.setdefault(str(subagent), result.tool_use_id)
        if result.tool_use_id not in self._running_tools:
            agent.prompt.add_result(result.content, None, None)
            return
        tool, arguments = self._running_tools.pop(result.tool_use_id)
        agent.prompt.add_result(result.content, tool.request.name, arguments)
        tool.start_ns, tool.end_ns = min(tool.start_ns, agent.latest_ns), agent.latest_ns
        if result.is_error:
            tool.failure = Failure("tool_error")
        if self._content:
            self._content.end_tool(tool, result.content)

    # Requests, notices and totals.

    def _read_shape(self, row: Row, line: bytes) -> None:
        self._setups[row.shape_hash] = setup_of(row.shape)
        if self._content:
            self._content.add_shape(row.shape_hash, row.shape)

    def _read_request(self, row: Row, line: bytes) -> None:
        self._request = row
        self._request_ids.add(str(row.id))
        if self._current and self._current.asked_ns is None and row.timestamp:
            self._current.asked_ns = nanoseconds_of(row.timestamp)

    def _read_notice(self, row: Row, line: bytes) -> None:
        if not (row.timestamp or self._is_log):
            return
        agent, _ = self._agent_of(row)
        if row.subtype == "api_error":
            status = fields_of(row.error).get("status")
            details = {names.RETRY_ATTEMPT: row.retry_attempt, names.STATUS_CODE: status}
            agent.retries.append(StepEvent(names.RETRY_EVENT, agent.latest_ns, _plain(details)))
        elif row.subtype == "compact_boundary":
            details = {name: fields_of(row.compact_metadata).get(key) for key, name in _COMPACTION.items()}
            # A /compact is an invocation with no call, so its note goes with that of the latest call.
            invocation = agent.answer.call.invocation if agent.answer else agent.invocation
            invocation.events.append(StepEvent(names.COMPACTION_EVENT, agent.latest_ns, _plain(details)))
            _end_answer(agent)
            agent.history = next(_histories)
            agent.prompt.compact()

    def _read_saved_totals(self, row: Row, line: bytes) -> None:
        agent = self._agents.get((row.session_id, None))
        time_ns = agent.latest_ns if agent else 0
        self.saved_totals.append(
            SavedTotals(row.session_id or NO_SESSION, str(row.start_time), time_ns, row.model_usage)
        )

    # Rows that only a log has.

    def _read_stream_event(self, row: Row, line: bytes) -> None:
        event = fields_of(row.event) if isinstance(row, LogRow) else NO_FIELDS
        agent = self._agents.get((row.session_id, row.agent_id))
        if event.get("type") == "message_delta" and agent and agent.answer:
            agent.answer.add_end_of_stream(event)

    def _read_result(self, row: Row, line: bytes) -> None:
        if not (isinstance(row, LogRow) and row.model_usage):
            return
        agent, _ = self._agent_of(row)
        agent.is_done, session = True, agent.invocation.session
        totals = self._logged_totals.setdefault(session, CliTotals(starts_at_zero=True))
        result = {"modelUsage": row.model_usage, "model_usage_since_last_result": row.usage_since_last_result}
        bill = totals.read_result(result) or {}
        self.logged_bills.append(LoggedBill(row.uuid or str(row.model_usage), agent.invocation, bill))
        for call in reversed(self.calls):
            if call.invocation.session == session:
                if call.is_in_totals:
                    break
                call.is_in_totals = True


_READERS: Mapping[str, Callable[[TranscriptFile, Row, bytes], None]] = {
    "user": TranscriptFile._read_user,
    "assistant": TranscriptFile._read_assistant,
    "attachment": TranscriptFile._read_attachment,
    "progress": TranscriptFile._read_progress,
    "call-started": TranscriptFile._read_tool_start,
    "api-request-shape": TranscriptFile._read_shape,
    "api-request": TranscriptFile._read_request,
    "system": TranscriptFile._read_notice,
    "cost-state": TranscriptFile._read_saved_totals,
    "stream_event": TranscriptFile._read_stream_event,
    "result": TranscriptFile._read_result,
}


class _Parameters(msgspec.Struct):
    model: Any = None


_decode_parameters = msgspec.json.Decoder(_Parameters).decode


def _model_in(request: Row) -> str | None:
    return text_of(_decode_parameters(request.params).model) if request.params else None


def _end_answer(agent: _Agent) -> None:
    if agent.answer:
        agent.answer.end()
        agent.answer = None


def _invocation_of(row: Row, time_ns: int, agent_id: str | None) -> Invocation:
    labels = {name: value for name, value in ((_PROJECT, row.cwd), (_BRANCH, row.git_branch)) if value}
    session = row.session_id or NO_SESSION
    return Invocation(f"{session} {agent_id or row.uuid or time_ns}", session, time_ns, labels, agent_id)


def _plain(details: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in details.items() if type(value) is int or code_of(value)}
