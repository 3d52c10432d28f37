"""One transcript of Claude Code as records: its turns, model calls and tools, and the CLI's own totals."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from otel_claude_agent.cache.counters import CacheCounters
from otel_claude_agent.cache.history import RequestHistory
from otel_claude_agent.core.fields import code_of, fields_of, list_of, text_of
from otel_claude_agent.core.records import (
    ANTHROPIC,
    CallRecord,
    Failure,
    ModelRequest,
    ModelResponse,
    ToolRecord,
    ToolRequest,
)
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.importers.json_values import (
    DAMAGE,
    MAX_DOCUMENT_BYTES,
    TooLargeError,
    decode_leniently,
)
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans import names
from otel_claude_agent.spans.content import parts_of, tool_output
from otel_claude_agent.spans.masking import Scrubber
from otel_claude_agent.wire.messages import read_message
from otel_claude_agent.wire.transcript_requests import SavedRequest, SavedRequests
from otel_claude_agent.wire.transcripts import request_key_of, stamp_of

Row = Mapping[str, Any]

_WITH_A_MESSAGE = ("user", "assistant", "api-request-blob")
_OF_REQUESTS = (*_WITH_A_MESSAGE, "api-request", "api-request-shape")
_READ = frozenset((*_OF_REQUESTS, "system", "cost-state", "call-started"))
_NO_MODEL = "<synthetic>"
_CACHE_SCOPE = ("transcripts",)
_PROJECT, _BRANCH = names.LABEL_PREFIX + "project", names.LABEL_PREFIX + "branch"
_COMPACTION = {
    "trigger": names.COMPACTION_TRIGGER,
    "preTokens": names.COMPACTION_TOKENS_BEFORE,
    "postTokens": names.COMPACTION_TOKENS_AFTER,
}


_KEYS = (
    *("type", "subtype", "timestamp", "uuid", "sessionId", "isSidechain", "agentId", "cwd", "gitBranch"),
    *("message", "isMeta", "isCompactSummary", "requestId", "requestRef", "requestedModel", "toolUseId"),
    *(
        "isApiErrorMessage",
        "apiErrorStatus",
        "error",
        "retryAttempt",
        "compactMetadata",
        "startTime",
        "modelUsage",
    ),
    *("id", "hash", "shapeHash", "shape", "params", "thread", "base", "keep", "tail", "cacheControl"),
)
# Most of a transcript is attachments and second copies of results, which the decoder passes over.
_FIELDS = dict.fromkeys(_KEYS, Any) | {"type": str, "toolUseResult": msgspec.Raw}
_row_of = msgspec.json.Decoder(TypedDict("_Row", _FIELDS, total=False)).decode  # type: ignore[operator]
_AGENT_ID = re.compile(rb'"agentId": ?"([\w-]+)"')


@dataclass(slots=True, eq=False)
class Turn:
    """One prompt to the main agent and all that follows from it, or the whole work of a subagent."""

    key: str
    session: str
    start_ns: int
    labels: Mapping[str, str]
    agent_id: str | None = None
    """Only a subagent has one."""
    events: list[StepEvent] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Call:
    key: Hashable
    """The same for each copy of the call, as a forked session holds."""
    turn: Turn
    record: CallRecord
    has_request: bool
    events: list[StepEvent]
    tools: list[ToolRecord] = field(default_factory=list)


@dataclass(slots=True)
class SavedTotals:
    """What the CLI had been billed at some time. A resumed or forked session goes on from it."""

    session: str
    began: str
    """The same for as long as the counting goes on."""
    time_ns: int
    by_model: Any


@dataclass(slots=True)
class _Thread:
    """What one agent is in the middle of."""

    turn: Turn
    latest_ns: int
    call: Call | None = None
    asked_ns: int | None = None
    """When the first attempt at the next call began."""
    retries: list[StepEvent] = field(default_factory=list)
    new_messages: list[dict[str, Any]] = field(default_factory=list)
    counters: CacheCounters = field(default_factory=CacheCounters)


class TranscriptFile:
    """`content` names the attributes of content that are wanted. No other text is kept."""

    def __init__(self, prices: Prices, history: RequestHistory, content: Container[str]) -> None:
        self.calls: list[Call] = []
        self.totals: list[SavedTotals] = []
        self.launchers: dict[str, str] = {}
        """By a subagent's id, the id of the tool call that started it."""
        self._prices, self._history, self._content = prices, history, content
        self._requests = SavedRequests()
        self._has_copies = False
        self._threads: dict[str | None, _Thread] = {}
        self._current: _Thread | None = None
        self._tools: dict[str, ToolRecord] = {}
        self._setup: tuple[object, dict[str, Any]] = None, {}

    def read(self, blocks: Iterable[bytes], on_damage: Callable[[int], object]) -> None:
        for number, line in enumerate(_lines(blocks), 1):
            if (line := line.removeprefix(b"\xef\xbb\xbf")) and not line.isspace():
                try:
                    if (row := decode_leniently(_row_of, line)).get("type") in _READ:
                        self._add(row)
                except DAMAGE:
                    on_damage(number)
        for thread in self._threads.values():
            self._end_call(thread)
        for tool in self._tools.values():
            tool.failure = Failure("unanswered")

    @property
    def begins_with_copies(self) -> bool:
        """A fork's file has the answers of the session that it left, but not their requests."""
        return bool(self.calls) and self._has_copies

    def _add(self, row: Row) -> None:
        kind = row["type"]
        time_ns = None if kind == "api-request-blob" else stamp_of(row)
        if kind in _WITH_A_MESSAGE and not isinstance(row.get("message"), dict):
            raise ValueError("a row without its message")
        request = self._requests.add(row) if kind in _OF_REQUESTS else None
        if kind == "cost-state":
            latest_ns = max((thread.latest_ns for thread in self._threads.values()), default=0)
            began = str(row.get("startTime"))
            self.totals.append(
                SavedTotals(str(row.get("sessionId")), began, latest_ns, row.get("modelUsage"))
            )
        elif time_ns is None or time_ns < 0:
            return
        elif kind == "call-started":
            if tool := self._tools.get(str(row.get("toolUseId"))):
                tool.start_ns = time_ns
        elif kind == "api-request":
            if self._current and self._current.asked_ns is None:
                self._current.asked_ns = time_ns
        elif kind in ("user", "assistant", "system"):
            thread = self._current = self._thread_of(row, time_ns)
            if kind == "user":
                self._add_user(thread, row, time_ns)
            elif kind == "assistant":
                self._add_assistant(thread, row, time_ns, request)
            else:
                _add_notice(thread, row, time_ns)
            thread.latest_ns = max(thread.latest_ns, time_ns)

    def _thread_of(self, row: Row, time_ns: int) -> _Thread:
        agent_id = None
        if row.get("isSidechain") is True:
            # Early versions kept a subagent's rows among its session's, with no id.
            agent_id = text_of(row.get("agentId")) or f"of {row.get('sessionId')}"
        if agent_id not in self._threads:
            self._threads[agent_id] = _Thread(_turn_of(row, time_ns, agent_id), time_ns)
        return self._threads[agent_id]

    def _add_user(self, thread: _Thread, row: Row, time_ns: int) -> None:
        content = fields_of(row.get("message")).get("content")
        results = [block for block in map(fields_of, list_of(content)) if block.get("type") == "tool_result"]
        for result in results:
            self._end_tool(result, row.get("toolUseResult", b""), time_ns)
        if not (results or row.get("isMeta") or row.get("isCompactSummary") or thread.turn.agent_id):
            self._end_call(thread)
            thread.turn, thread.asked_ns = _turn_of(row, time_ns, None), None
        if names.INPUT_MESSAGES in self._content:
            parts = list(parts_of(content, Scrubber()))
            thread.new_messages.append({"role": "tool" if results else "user", "parts": parts})

    def _end_tool(self, result: Row, outcome: bytes, time_ns: int) -> None:
        call_id = str(result.get("tool_use_id"))
        if launched := _AGENT_ID.search(outcome):
            self.launchers.setdefault(launched[1].decode(), call_id)
        if (tool := self._tools.pop(call_id, None)) is None:
            return
        tool.start_ns, tool.end_ns = min(tool.start_ns, time_ns), time_ns
        output = (
            tool_output(result.get("content"), Scrubber()) if names.TOOL_RESULT in self._content else None
        )
        if result.get("is_error") is True:
            tool.failure = Failure("tool_error", text_of(output))
        elif output is not None:
            tool.extra[names.TOOL_RESULT] = output

    def _add_assistant(self, thread: _Thread, row: Row, time_ns: int, request: SavedRequest | None) -> None:
        """An answer has a row for each of its blocks, and each repeats the usage so far."""
        answer = read_message(fields_of(row.get("message")))
        usage, failure = answer.usage, _failure_of(row)
        self._has_copies |= not self.calls and request is None and "requestRef" in row
        if failure is None and (answer.model == _NO_MODEL or usage is None or not usage.input_tokens):
            # The CLI's own remark, or the copy of a message that it keeps past a compaction.
            return
        # A gateway may give every answer one id.
        key = answer.id or str(row.get("uuid")), request_key_of(row) or (usage and usage.input_tokens)
        call = thread.call
        if call is None or call.key != key:
            self._end_call(thread)
            call = thread.call = self._begin_call(thread, key, row, answer, time_ns, request)
            call.record.failure = failure
        record, response = call.record, call.record.response
        record.end_ns = max(time_ns, record.start_ns)
        if failure:
            return
        response.stop_reason = answer.stop_reason or response.stop_reason
        if usage and response.usage and (usage.output_tokens or 0) >= (response.usage.output_tokens or 0):
            response.usage = usage
        if names.OUTPUT_MESSAGES in self._content:
            reply = record.extra.setdefault(names.OUTPUT_MESSAGES, [{"role": "assistant", "parts": []}])
            reply[0]["parts"] += parts_of(answer.content, Scrubber())
        for block in map(fields_of, answer.content):
            if block.get("type") == "tool_use":
                self._begin_tool(call, block, time_ns)

    def _begin_call(
        self,
        thread: _Thread,
        key: Hashable,
        row: Row,
        answer: ModelResponse,
        time_ns: int,
        request: SavedRequest | None,
    ) -> Call:
        # Without a row for the request, the call began with whatever came before it.
        start_ns = min(thread.asked_ns or thread.latest_ns, time_ns)
        response, asked_for = ModelResponse(), request or self._requests.unanswered
        model = text_of(row.get("requestedModel")) or text_of(asked_for and asked_for.params.get("model"))
        if answer.model != _NO_MODEL and (usage := answer.usage):
            response = ModelResponse(answer.id, answer.model, usage=usage, diagnostics=answer.diagnostics)
            response.request_id, model = text_of(row.get("requestId")), model or answer.model
            self._judge(thread, response, model or "", usage, start_ns, time_ns, request)
        response.retries = len(thread.retries)
        record = CallRecord(ModelRequest(model, {}), response, start_ns=start_ns)
        if names.INPUT_MESSAGES in self._content:
            record.extra[names.INPUT_MESSAGES], thread.new_messages = thread.new_messages, []
        if names.SYSTEM_INSTRUCTIONS in self._content and request and request.shape:
            record.extra |= self._setup_of(request.shape.fields)
        call = Call(key, thread.turn, record, request is not None, thread.retries)
        thread.retries, thread.asked_ns = [], None
        self.calls.append(call)
        return call

    def _judge(
        self,
        thread: _Thread,
        response: ModelResponse,
        model: str,
        usage: Usage,
        start_ns: int,
        answered_ns: int,
        request: SavedRequest | None,
    ) -> None:
        tariff = self._prices.tariff_of_call(ANTHROPIC, None, model, response.model)
        if parts := request and request.in_parts(answered_ns, _CACHE_SCOPE):
            sent, messages = parts
            response.cache = self._history.judge(sent, usage, tariff, messages)
            thread.counters.reset()
        else:
            response.cache = thread.counters.judge(response.model or model, usage, tariff, start_ns)

    def _end_call(self, thread: _Thread) -> None:
        call, thread.call = thread.call, None
        if call and (usage := call.record.response.usage):
            response = call.record.response
            tariff = self._prices.tariff_of_call(ANTHROPIC, None, call.record.request.model, response.model)
            if tariff:
                response.cost_usd, response.is_cost_estimated = tariff.cost(usage), tariff.is_estimate(usage)

    def _begin_tool(self, call: Call, block: Row, time_ns: int) -> None:
        call_id = str(block.get("id"))
        if all(tool.request.call_id != call_id for tool in call.tools):
            tool = ToolRecord(ToolRequest(text_of(block.get("name")) or "", call_id), start_ns=time_ns)
            if names.TOOL_ARGUMENTS in self._content:
                tool.extra[names.TOOL_ARGUMENTS] = Scrubber().value(block.get("input"))
            call.tools.append(tool)
            self._tools[call_id] = tool

    def _setup_of(self, shape: Row) -> dict[str, Any]:
        """The system prompt and the tools' names, which most calls share with the one before."""
        if self._setup[0] is not shape:
            tools = [{"name": text_of(fields_of(tool).get("name"))} for tool in list_of(shape.get("tools"))]
            system = list(parts_of(shape.get("system"), Scrubber()))
            self._setup = shape, {names.SYSTEM_INSTRUCTIONS: system, names.TOOL_DEFINITIONS: tools}
        return self._setup[1]


def _turn_of(row: Row, time_ns: int, agent_id: str | None) -> Turn:
    places = {_PROJECT: text_of(row.get("cwd")), _BRANCH: text_of(row.get("gitBranch"))}
    labels = {name: value for name, value in places.items() if value}
    session = text_of(row.get("sessionId")) or "(no session)"
    return Turn(f"{session} {agent_id or row.get('uuid') or time_ns}", session, time_ns, labels, agent_id)


def _add_notice(thread: _Thread, row: Row, time_ns: int) -> None:
    if row.get("subtype") == "api_error":
        status = fields_of(row.get("error")).get("status")
        details = {names.RETRY_ATTEMPT: row.get("retryAttempt"), names.STATUS_CODE: status}
        thread.retries.append(StepEvent(names.RETRY_EVENT, time_ns, _plain(details)))
    elif row.get("subtype") == "compact_boundary":
        details = {name: fields_of(row.get("compactMetadata")).get(key) for key, name in _COMPACTION.items()}
        # A /compact is a turn with no call, so its note goes with the turn of the latest call.
        turn = thread.call.turn if thread.call else thread.turn
        turn.events.append(StepEvent(names.COMPACTION_EVENT, time_ns, _plain(details)))
        thread.counters.reset()


def _plain(details: Row) -> dict[str, Any]:
    return {name: value for name, value in details.items() if type(value) is int or code_of(value)}


def _failure_of(row: Row) -> Failure | None:
    if row.get("isApiErrorMessage") is not True:
        return None
    status = row.get("apiErrorStatus")
    return Failure(code_of(row.get("error")) or "api_error", None, status if type(status) is int else None)


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    unended: list[bytes] = []
    for block in blocks:
        lines = io.BytesIO(block).readlines()
        last = [lines.pop()] if lines and not block.endswith(b"\n") else []
        if lines:
            lines[0], unended = b"".join((*unended, lines[0])), []
        yield from lines
        unended += last
        if sum(map(len, unended)) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(f"it has a line of more than {MAX_DOCUMENT_BYTES:,} bytes")
    yield b"".join(unended)
