"""The model calls of one agent. A call stays open until its final usage is known, from whichever source."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import INTERRUPTED, CallRecord, Failure, ModelRequest, ModelResponse
from otel_claude_agent.integrations.agent_sdk import notices
from otel_claude_agent.integrations.agent_sdk.answers import Answer, Answers
from otel_claude_agent.integrations.agent_sdk.requests import AgentRequests
from otel_claude_agent.integrations.agent_sdk.turn_state import TurnState
from otel_claude_agent.spans import names
from otel_claude_agent.tracing.operations import AgentRun, ModelCall
from otel_claude_agent.wire.cli_totals import same_model
from otel_claude_agent.wire.framing import parse_json
from otel_claude_agent.wire.lifetimes import infer_lifetimes
from otel_claude_agent.wire.messages import read_message
from otel_claude_agent.wire.streamed_message import revised_usage
from otel_claude_agent.wire.transcripts import BRIEF_WAIT_NS, LATE_NS

_MICROSECOND_NS = 1000
_REMEMBERED_MOMENTS = 64
_LARGEST_PLACEHOLDER = 32
_MOST_CHARACTERS_IN_A_TOKEN = 16


class AgentCalls:
    """The model calls of one agent, from the notice of a request until their spans end."""

    def __init__(self, run: AgentRun, state: TurnState, requests: AgentRequests, system: str | None) -> None:
        self.model: str | None = None
        self.requests = requests
        self.open: dict[Answer, ObservedCall] = {}
        """Those that have begun to answer."""
        self.awaiting_request: deque[ObservedCall] = deque()
        """Those that ended so soon that the CLI has not yet saved their request."""
        self.latest: ObservedCall | None = None
        """The one that the CLI is waiting for or streaming."""
        self.new_input: list[Any] = []
        """The blocks that the next call adds to the conversation. The rest of its prompt is not seen."""
        self.last_response = ModelResponse()
        self._run = run
        self._state = state
        self._system = system
        self._answers = Answers()
        self._retries = 0
        self._moments = deque([run.start_ns], _REMEMBERED_MOMENTS)

    @property
    def await_usage(self) -> bool:
        """Whether a call lacks its final usage and has no stream that will bring it."""
        return any(not (call.is_final or call.is_streaming) for call in self.open.values())

    def note_moment(self, at: int) -> None:
        """Something ended, after which a call may have begun unannounced."""
        self._moments.append(at)

    def on_requesting(self, at: int) -> None:
        self._drop_broken_stream(at)
        self.latest = self.latest or self._start(self.model, at)

    def take_announced(self) -> ModelCall | None:
        """Give up the span of a call that was announced and has not begun to answer."""
        if (call := self.latest) is None or call.response.id:
            return None
        self.latest = None
        return call.span

    def on_retry(self, notice: Any, at: int) -> None:
        self._drop_broken_stream(at)
        if self.latest is None and self.model:
            self.latest = self._start(self.model, self._moment_before(at))
        if self.latest:
            self.latest.response.retries += 1
        else:
            self._retries += 1
        span = self.latest.span if self.latest else self._run
        span.add_event(names.RETRY_EVENT, notices.of_retry(notice), at)

    def on_output(self) -> None:
        if call := self.latest:
            call.span.record.chunks += 1
            call.response.first_chunk_ns = call.response.first_chunk_ns or time_ns()

    def on_stream_start(self, event: Mapping[str, Any], at: int) -> None:
        if (call := self._call_for(event, at, saved=False)) and self.latest is None:
            call.is_streaming, self.latest = True, call
            call.update(fields_of(event.get("message")).get("usage"), {})
            call.span.progress(call.response)

    def on_stream_delta(self, event: Mapping[str, Any]) -> None:
        if (call := self.latest) and call.is_streaming:
            call.update(event.get("usage"), fields_of(event.get("delta")))

    def on_stream_stop(self, at: int) -> None:
        if (call := self.latest) and call.is_streaming and call.is_final:
            self._finish(call, None, at)

    def on_message(self, entry: Mapping[str, Any], at: int, *, saved: bool) -> None:
        """One block of a response, as a frame or saved in a transcript."""
        message = fields_of(entry.get("message"))
        if (call := self._call_for(entry, at, saved=saved)) is None:
            return
        call.add_blocks(entry, at, saved=saved)
        self.note_moment(at)
        if entry.get("aborted") or entry.get("isAbortedMidStream"):
            call.update(message.get("usage"), {})
            self._interrupt(call)
        elif not call.is_streaming or saved:
            call.update(message.get("usage"), message)
            call.is_streaming = call.is_streaming and not call.is_final
            if not call.is_final:
                call.span.progress(call.response)

    def on_rejection(self, failure: Failure, request_id: str | None, at: int) -> None:
        call = self.latest if self.latest and not self.latest.is_final else None
        if call and call.is_streaming and not failure.status_code:
            # Such as a refusal: the call is whole, and its final usage follows.
            return
        if call is None and failure.status_code:
            call = self._start(self.model or self._state.model, self._moment_before(at))
        if call:
            call.response.request_id = call.response.request_id or request_id
            call.end_ns = at
            self._finish(call, failure, at)

    def finish_final(self) -> None:
        self._end_spans()
        for call in [call for call in self.open.values() if call.is_final and not call.is_streaming]:
            self._finish(call, None, None)

    def finish_all(self, failure: Failure | None, at: int, *, cut_short: bool) -> None:
        """`failure` is the agent's, and falls on a call that was still under way."""
        under_way = self.latest if self.latest and not self.latest.is_final else None
        for call in [call for call in self.open.values() if call is not under_way]:
            self._finish(call, None, at)
        if under_way:
            under_way.end_ns = at
            if cut_short and (failure is None or failure.type == notices.INTERRUPTED):
                self._interrupt(under_way)
                failure = None
            self._finish(under_way, failure, at)
        self._end_spans(may_wait=False)

    def _interrupt(self, call: ObservedCall) -> None:
        call.response.stop_reason = call.response.stop_reason or INTERRUPTED
        self._state.totals.doubts_output = True

    def _drop_broken_stream(self, at: int) -> None:
        if (call := self.latest) and call.is_streaming:
            self._finish(call, None if call.is_final else Failure(notices.STREAM_FAILED), at)
            self.note_moment(at)

    def _call_for(self, entry: Mapping[str, Any], at: int, *, saved: bool) -> ObservedCall | None:
        """None if the call has already ended, or is not this agent's."""
        message = fields_of(entry.get("message"))
        message_id, served = text_of(message.get("id")), text_of(message.get("model"))
        if message_id is None:
            return None
        if not saved:
            is_awaited = self.latest is not None and self.latest.response.id is None
            answer = self._answers.of_frame(message_id, entry, is_awaited=is_awaited)
        elif at <= self._run.start_ns and message_id in self._state.seen_ids:
            return None  # A fork's transcript begins with a copy of the answer that started it.
        else:
            answer = self._answers.of_row(message_id, entry, at)
        if answer.finished_ns or answer in self.open:
            return self.open.get(answer)
        self._state.seen_ids.add(message_id)
        self._drop_broken_stream(at)
        self.finish_final()
        if self.model is None and served:
            asked = self._state.model
            self.model = asked if asked and same_model(asked, served) else served
        call, self.latest = self.latest or self._start(self.model, self._moment_before(at)), None
        call.answer, call.response.id, call.response.model = answer, message_id, served
        self.open[answer] = call
        self.last_response = call.response
        return call

    def _moment_before(self, at: int) -> int:
        return max((moment for moment in self._moments if moment <= at), default=at)

    def _start(self, model: str | None, at: int) -> ObservedCall:
        messages = [{"role": "user", "content": self.new_input}] if self.new_input else []
        params = {"messages": messages, "system": self._system} if self._system else {"messages": messages}
        request = ModelRequest(model, params, self._state.endpoint, stream=True, by_agent=True)
        call = ObservedCall(
            ModelCall(request, self._run.as_parent(), max(at, self._run.start_ns)), self._retries
        )
        call.span.on_abandon = self._state.on_abandon
        self.new_input, self._retries = [], 0
        return call

    def _finish(self, call: ObservedCall, failure: Failure | None, at: int | None) -> None:
        response = call.response
        self.open.pop(call.answer, None)
        if call is self.latest:
            self.latest = None
        response.content = max(call.sent_blocks, call.saved_blocks, key=len)
        if call.drop_made_up_ending():
            failure = failure or Failure(notices.STREAM_FAILED)
        model = response.model or self.model or ""
        if response.usage:
            self._state.totals.add_traced(model, response.usage, failed=failure is not None)
        call.answer.finished_ns = now = time_ns()
        call.failure, call.end_ns = failure, call.end_ns or at or now
        if response.first_chunk_ns:
            # Both may have the same stamp, and an agent's step ends a microsecond before its stamp.
            response.first_chunk_ns = min(response.first_chunk_ns, call.end_ns - _MICROSECOND_NS)
        self.awaiting_request.append(call)
        self._end_spans()
        if self.awaiting_request:
            call.span.progress(response)

    def _end_spans(self, *, may_wait: bool = True) -> None:
        """In order, each with its request if that can be had, and otherwise to be judged by the counters."""
        requests = self.requests
        while self.awaiting_request:
            call = self.awaiting_request[0]
            span, response, answer = call.span, call.response, call.answer
            if response.id and response.usage:
                answered_ns = response.first_chunk_ns or call.end_ns or span.start_ns
                span.record.sent = requests.find(answer.first_block, span.start_ns, answered_ns)
                if span.record.sent:
                    requests.counters.reset()
                    _set_lifetimes(span.record, response)
                elif (
                    may_wait
                    and requests.may_yet_have(answer.first_block)
                    and time_ns() < (answer.finished_ns or 0) + BRIEF_WAIT_NS
                ):
                    return
            self.awaiting_request.popleft()
            span.counters = requests.counters
            span.finish(response, call.failure, call.end_ns)


class ObservedCall:
    """What the frames and rows have told of one call so far."""

    def __init__(self, span: ModelCall, retries: int) -> None:
        self.span = span
        self.response = ModelResponse(retries=retries)
        self.end_ns: int | None = None
        """When its last block was complete."""
        self.answer = Answer()
        self.failure: Failure | None = None
        self.is_streaming = False
        self.sent_blocks: list[Any] = []
        self.saved_blocks: list[Any] = []
        self._opening_usage: Mapping[str, Any] = {}

    @property
    def is_final(self) -> bool:
        return self.response.stop_reason is not None

    def update(self, usage: Any, ending: Mapping[str, Any]) -> None:
        """Until `ending` has a stop reason, the output count is a placeholder."""
        if self.is_final:
            return
        self.response.stop_reason = text_of(ending.get("stop_reason"))
        known = {key: value for key, value in fields_of(usage).items() if value is not None}
        if not self.is_final:
            known.pop("output_tokens", None)
        if known:
            message = {
                **ending,
                "usage": revised_usage(self._opening_usage, known),
                "usage_at_start": self._opening_usage,
                "content": max(self.sent_blocks, self.saved_blocks, key=len),
            }
            read = read_message(message)
            self.response.usage, self.response.reported_cost_usd = read.usage, read.reported_cost_usd
            self._opening_usage = self._opening_usage or known

    def add_blocks(self, entry: Mapping[str, Any], at: int, *, saved: bool) -> None:
        response = self.response
        if self.end_ns is None and response.first_chunk_ns and response.first_chunk_ns > at:
            was_read_late = response.first_chunk_ns > at + LATE_NS
            response.first_chunk_ns = None if was_read_late else at
        self.end_ns = max(self.end_ns or 0, at)
        blocks = self.saved_blocks if saved else self.sent_blocks
        blocks += list_of(fields_of(entry.get("message")).get("content"))
        response.request_id = response.request_id or request_id_of(entry)

    def drop_made_up_ending(self) -> bool:
        """A stream that broke is saved with a stop reason and the placeholder, too small for its blocks."""
        usage = self.response.usage
        if usage is None or usage.output_tokens is None or usage.output_tokens > _LARGEST_PLACEHOLDER:
            return False
        blocks = map(fields_of, self.saved_blocks)
        written = sum(len(str(block.get(key, ""))) for block in blocks for key in ("text", "id", "input"))
        if written <= usage.output_tokens * _MOST_CHARACTERS_IN_A_TOKEN:
            return False
        usage.output_tokens = self.response.stop_reason = None
        return True


def _set_lifetimes(record: CallRecord, response: ModelResponse) -> None:
    """Behind a gateway whose usage leaves them out, the saved request tells how long cache writes live."""
    usage, sent = response.usage, record.sent
    if usage and sent and usage.lacks_lifetimes:
        infer_lifetimes(usage, fields_of(parse_json(sent.body)))


def request_id_of(entry: Mapping[str, Any]) -> str | None:
    return text_of(entry.get("request_id") or entry.get("requestId"))
