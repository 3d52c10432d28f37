"""Usage of calls that this process did not make itself: batch results and managed agents' events."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import Failure, ModelRequest, ModelResponse
from otel_claude_agent.core.usage import UsageSource
from otel_claude_agent.integrations.anthropic_sdk.clients import ClientProfile, profile_of
from otel_claude_agent.tracing import owner
from otel_claude_agent.tracing.operations import ModelCall
from otel_claude_agent.tracing.origin import Origin, traced_origin
from otel_claude_agent.wire.messages import read_message, read_usage

REMEMBERED_CALLS = 200_000
"""Twice the largest batch. A result or an event that is read again within this many counts once."""

_BATCH_RESULTS = re.compile(r"/v1/messages/batches/[^/]+/results")
_SESSIONS = re.compile(r"/v1/sessions(?:/(?P<session>[^/?]+)(?:/threads/(?P<thread>[^/?]+))?)?")


class _Memory:
    """What is remembered between the pages and streams of batches and sessions."""

    def __init__(self) -> None:
        self.counted: Recent[int, bool] = Recent(REMEMBERED_CALLS)
        self.models: Recent[str, str] = Recent(10_000)
        """A usage event names no model, so each session's and thread's is noted when it is fetched."""
        self.started_ns: Recent[str, int | None] = Recent(10_000)

    def is_new(self, item_id: str | None) -> bool:
        if item_id and hash(item_id) in self.counted:
            return False
        self.counted.put(hash(item_id), True)
        return True


def watch(client: Any, options: Any, result: Any) -> None:
    route = _BATCH_RESULTS.search(options.url) or _SESSIONS.search(options.url)
    if route is None or (origin := traced_origin()) is None or (profile := profile_of(client)).opted_out:
        return
    recorder = _Recorder(profile, origin, route.groupdict())
    read = recorder.read_batch_result if route.re is _BATCH_RESULTS else recorder.read_session_item
    if hasattr(result, "_iterator"):
        items = result._iterator
        result._iterator = (_tap_async if hasattr(items, "__anext__") else _tap)(items, read)
    else:
        for item in list_of(fields_of(result).get("data")) or (result,):
            read(item)


def _tap(items: Iterator[Any], read: Callable[[Any], object]) -> Iterator[Any]:
    for item in items:
        read(item)
        yield item


async def _tap_async(items: AsyncIterator[Any], read: Callable[[Any], object]) -> AsyncIterator[Any]:
    async for item in items:
        read(item)
        yield item


class _Recorder:
    """Makes a span of each batch result or session event that tells of a model call."""

    def __init__(self, profile: ClientProfile, origin: Origin, route: Mapping[str, str | None]) -> None:
        self._profile = profile
        self._origin = origin
        self._memory = owner.current().memory(_Memory)
        self._session = route.get("session")
        self._conversation = route.get("thread") or self._session

    @guarded
    def read_batch_result(self, item: Any) -> None:
        # Requests that failed, expired or were cancelled are not billed.
        response = read_message(fields_of(fields_of(fields_of(item).get("result")).get("message")))
        if response.usage is not None and self._memory.is_new(response.id):
            response.usage.service_tier = "batch"
            self._record(UsageSource.BATCH, response)

    @guarded
    def read_session_item(self, item: Any) -> None:
        fields = fields_of(item)
        kind, item_id = fields.get("type"), text_of(fields.get("id")) or ""
        if model := text_of(fields_of(fields_of(fields.get("agent")).get("model")).get("id")):
            self._memory.models.put((self._session or "") if kind == "session.updated" else item_id, model)
        elif kind == "span.model_request_start":
            self._memory.started_ns.put(item_id, _time_of(fields))
        elif kind == "span.model_request_end" and self._memory.is_new(item_id):
            model = self._memory.models.get(self._conversation or "")
            response = ModelResponse(item_id, model, usage=read_usage(fields.get("model_usage")))
            failure = Failure("model_request_error") if fields.get("is_error") else None
            end_ns = _time_of(fields)
            start_ns = self._memory.started_ns.take(text_of(fields.get("model_request_start_id")) or "")
            self._record(UsageSource.MANAGED_AGENT, response, failure, start_ns or end_ns, end_ns)

    def _record(
        self,
        source: UsageSource,
        response: ModelResponse,
        failure: Failure | None = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
    ) -> None:
        profile = self._profile
        request = ModelRequest(response.model, {}, profile.endpoint, source=source)
        call = ModelCall(
            request, self._origin, start_ns, profile.tracer, profile.conversation_id or self._conversation
        )
        call.finish(response, failure, end_ns)


def _time_of(event: Mapping[str, Any]) -> int | None:
    moment = event.get("processed_at")
    return round(moment.timestamp() * 1e6) * 1000 if isinstance(moment, datetime) else None
