"""Claude on loopback, answering from a tape."""

from __future__ import annotations

import json
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from otel_claude_agent.cache.rules import MAX_BREAKPOINTS
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.core.records import SIMULATED_REQUEST
from otel_claude_agent.loopback.messages import Request
from otel_claude_agent.loopback.server import LoopbackServer, Response
from otel_claude_agent.replay import Outcome, answers
from otel_claude_agent.replay.billing import Biller
from otel_claude_agent.replay.blind_spots import blind_spots
from otel_claude_agent.replay.differences import Differences
from otel_claude_agent.replay.log import ReplayLog
from otel_claude_agent.replay.matching import Matcher, TapedCall
from otel_claude_agent.replay.outline import Outline, Outliner
from otel_claude_agent.replay.portable import Portable, parse_request, with_text
from otel_claude_agent.replay.recording import CANCELLED, Json, Recording, storable_json
from otel_claude_agent.replay.redirect.barrier import STOPPED_PATH, why_stopped
from otel_claude_agent.replay.tape import read_tape
from otel_claude_agent.replay.timestamps import Timestamps
from otel_claude_agent.replay.timing import CallOrder, TapeClock
from otel_claude_agent.replay.tool_ids import ToolIds
from otel_claude_agent.spans.gaps import Gap
from otel_claude_agent.testing.prompt_cache import CHARACTERS_PER_TOKEN
from otel_claude_agent.wire.formats import request_of
from otel_claude_agent.wire.reported import CLOCK_OFFSET_HEADER
from otel_claude_agent.wire.routes import MESSAGES, Route, route_of

_COUNTING_PATHS = ("/count_tokens", "/count-tokens", "/count-tokens:rawPredict")


class Player:
    """A server that answers a program's calls from a tape. It listens at `url` until it is closed."""

    def __init__(self, path: Path) -> None:
        self._portable, self._outliner, self._differences = Portable(), Outliner(), Differences()
        self._matcher = Matcher(read_tape(path), self._outliner)
        self._log = ReplayLog(path, self._matcher.taped_calls)
        self._lock = threading.Condition()
        self._order = CallOrder(self._matcher.taped_calls, self._lock)
        self._stamps = Timestamps(self._matcher.taped_calls, self._outliner)
        self._tool_ids = ToolIds()
        self._biller: Biller | None = None
        """Made at the first change. Until then the recorded usage holds."""
        self._unbilled: list[TapedCall] = []
        self._clock = TapeClock()
        self._server = LoopbackServer(self._respond, parses_json=False)
        self.url, self.port = self._server.url, self._server.server_port

    def outcome(self) -> Outcome:
        with self._lock:
            return self._log.outcome()

    def gaps(self) -> list[Gap]:
        """What the totals of the calls so far leave out."""
        with self._lock:
            return self._log.gaps()

    def close(self) -> None:
        self._server.close()

    def _respond(self, request: Request) -> Response:
        path = unquote(urlsplit(request.path).path)
        route = route_of(path)
        by_agent = request.headers.get("user-agent", "").startswith("claude-cli/")
        try:
            if route:
                return self._call(request, route, by_agent)
            return self._other_request(request, path, by_agent)
        except RecursionError:
            return answers.refusal(self._log.refused("a request is nested too deeply to be replayed"), route)
        except Exception:
            record_fault()
            return answers.refusal(self._log.refused("an internal error kept a call from its answer"), route)

    def _other_request(self, request: Request, path: str, by_agent: bool) -> Response:
        if path == STOPPED_PATH:
            return answers.refusal(self._log.refused(why_stopped(request.content.decode())), None)
        if path.endswith(_COUNTING_PATHS):
            self._log.estimated_counts += not by_agent
            tokens = len(request.content) // CHARACTERS_PER_TOKEN
            return Response(json.dumps({"input_tokens": tokens, "inputTokens": tokens}).encode())
        if by_agent or not path.strip("/"):
            return answers.refusal("a replay has only the model's calls", None, 404)
        return answers.refusal(
            self._log.refused(f"a request to {path} is not a call that a tape holds"), None
        )

    def _call(self, request: Request, route: Route, by_agent: bool) -> Response:
        try:
            body = (parse_request if route.format == MESSAGES else storable_json)(request.content)
        except ValueError:
            return answers.refusal(self._log.refused("the body of a call is not JSON"), route)
        body = dict(fields_of(body))
        fields = dict(request_of(route.format, body))
        fields["model"] = route.model or fields.get("model")
        fields["betas"] = request.headers.get("anthropic-beta") or fields.get("anthropic_beta")
        if by_agent and fields.get("max_tokens") == 1:
            return answers.success(_model_check(fields["model"]), route, body)
        with self._lock:
            portable = self._portable.for_request(fields)
            sent = self._outliner.outline(portable.request(fields), by_agent=by_agent)
            if (taped := self._matcher.find(sent, by_agent=by_agent)) is None:
                return answers.refusal(self._log.not_on_tape(sent), route)
            if len(sent.breakpoints) > max(MAX_BREAKPOINTS, len(taped.outline.breakpoints)):
                count = len(sent.breakpoints)
                why = f"call {taped.number} has {count} breakpoints, of {MAX_BREAKPOINTS} allowed"
                return answers.refusal(self._log.refused(why), route)
            recording = taped.recording
            if taped.is_used:
                self._log.used_again(taped)
                taped.attempts, taped.taken_by = 0, None
            taped.attempts += 1
            if not taped.is_used:
                return answers.failed_attempt(recording.retries[taped.attempts - 1], route)
            try:
                response = self._answer(taped, sent, portable, route, body)
            finally:
                self._order.done(taped)
            held_seconds = self._stamps.hold_after(taped)
        if recording.error and recording.error.type == CANCELLED and not recording.answer:
            # The program gave up on this call, and needs the time to do so again.
            held_seconds = (recording.ended_ms - recording.started_ms) / 1000 + 1
        if held_seconds:
            time.sleep(held_seconds)
        return response

    def _answer(
        self, taped: TapedCall, sent: Outline, portable: Portable, route: Route, body: Json
    ) -> Response:
        recording, renames = taped.recording, self._differences.renames
        simulated = self._compare_and_bill(taped, sent)
        if recording.answer is None:
            assert recording.error is not None
            return answers.failure(recording.error, route)
        answer = {
            "id": f"msg_replayed_{taped.number}",
            "model": sent.settings.get("model"),
            **recording.answer,
        }
        answer["content"] = with_text(
            self._tool_ids.passed_on(answer["content"], taped.outline),
            lambda text: portable.with_folders(renames.apply(text)),
        )
        if sent.settings.get("model") != taped.outline.settings.get("model"):
            answer["model"] = sent.settings.get("model")
        given = replace(recording, answer=answer)
        if simulated:
            given.usage, given.usage_at_start = simulated, None
        response = answers.success(given, route, body)
        response.headers = {**response.headers, **self._headers(taped, is_simulated=bool(simulated))}
        return response

    def _headers(self, taped: TapedCall, *, is_simulated: bool) -> dict[str, str]:
        """These tell the tracing whether the usage is simulated, a gateway's price, and the time."""
        request_id = f"{SIMULATED_REQUEST if is_simulated else 'req_replayed_'}{taped.number}"
        headers = {"request-id": request_id, "x-amzn-requestid": request_id}
        if taped.recording.reported_cost_usd and not is_simulated:
            headers["x-litellm-response-cost"] = str(taped.recording.reported_cost_usd)
        offset_ns = self._clock.offset_ns_at(taped.recording)
        if offset_ns:
            headers[CLOCK_OFFSET_HEADER] = str(offset_ns)
        return headers

    def _compare_and_bill(self, taped: TapedCall, sent: Outline) -> Json | None:
        """Note how the request differs from its recording. Returns its usage, if that is a new one."""
        recording = taped.recording
        restamped = self._stamps.on_tape_clock(sent, taped)
        effective, difference = self._differences.compare(
            restamped, taped.outline, by_agent=recording.by_agent
        )
        if difference:
            taped.taken_by = sent
            self._tool_ids.learn(effective, taped.outline)
            for blind_spot in blind_spots(effective, taped.outline, recording):
                self._log.cannot_know(taped, blind_spot)
        if self._stamps.has_new_minutes(sent, taped):
            self._log.cannot_know(taped, "a new time in minutes in the cached prefix")
        self._order.wait_for_turn(taped, is_billed_afresh=bool(difference or self._biller))
        simulated = self._bill(taped, effective, is_changed=bool(difference))
        self._log.answered(taped, difference, is_simulated=bool(simulated))
        return simulated

    def _bill(self, taped: TapedCall, request: Outline, *, is_changed: bool) -> Json | None:
        if self._biller is None and not is_changed:
            self._unbilled.append(taped)
            return None
        if self._biller is None:
            self._biller = Biller(self._matcher.taped_calls)
            for earlier in sorted(self._unbilled, key=lambda each: each.number):
                self._biller.bill(earlier, earlier.outline, is_changed=False)
        return self._biller.bill(taped, request, is_changed=is_changed)


def _model_check(model: str) -> Recording:
    """An answer to the call with which the CLI checks a model's name. It keeps no record of that one."""
    answer = {"id": "msg_replayed", "model": model, "content": [], "stop_reason": "max_tokens"}
    return Recording(started_ms=0, answered_ms=0, ended_ms=0, answer=answer)
