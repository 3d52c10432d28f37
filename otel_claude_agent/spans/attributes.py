"""Records as attributes, content aside. Each `describe` function adds to the dict that it is given."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_claude_agent.core.cost_totals import CostTotal
from otel_claude_agent.core.fields import fields_of, list_of, text_of
from otel_claude_agent.core.records import (
    INTERRUPTED,
    SIMULATED_REQUEST,
    AgentRecord,
    CallRecord,
    CallSite,
    Endpoint,
    ModelRequest,
    ModelResponse,
    Record,
    ToolRecord,
    Verdict,
    previous_turn_of,
)
from otel_claude_agent.core.steps import StepEvent
from otel_claude_agent.core.system import system
from otel_claude_agent.core.verdicts import Outcome
from otel_claude_agent.spans import names
from otel_claude_agent.spans.secrets_in_text import mask_text
from otel_claude_agent.spans.usage import describe_usage

VERDICT_ATTRIBUTES = (
    names.CACHE_OUTCOME,
    names.CACHE_CAUSE,
    names.CACHE_LOCATION,
    names.CACHE_OFFSET,
    names.CACHE_LOST,
)

_DOLLAR_PARTS = 1e10
_REMEMBERED_IDENTITIES = 256
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_call",
}
_NUMBERS = {
    "temperature": (names.TEMPERATURE, float),
    "top_p": (names.TOP_P, float),
    "top_k": (names.TOP_K, int),
}
_RARE_PARAMETERS = frozenset((*_NUMBERS, "stop_sequences", "output_config", "output_format"))


class SpanIdentity(NamedTuple):
    """What a span starts with, and a sampler may decide on. Spans share it, so it is never changed."""

    name: str
    kind: str
    attributes: dict[str, Any]


def identity_of(record: Record) -> SpanIdentity:
    """The name, the kind and the first attributes of the record's span."""
    if isinstance(record, CallRecord):
        identity = _identity_of_call(record.request.endpoint, record.request.model)
    elif isinstance(record, ToolRecord):
        identity = _identity_of_tool(record.request.name, record.request.type, record.is_served)
    else:
        assert isinstance(record, AgentRecord)
        identity = _identity_of_agent(record)
    if record.conversation_id:
        name, kind, attributes = identity
        return SpanIdentity(name, kind, {**attributes, names.CONVERSATION_ID: record.conversation_id})
    return identity


@functools.lru_cache(maxsize=_REMEMBERED_IDENTITIES)
def _identity_of_call(endpoint: Endpoint, model: str | None) -> SpanIdentity:
    attributes = {
        names.PROVIDER: endpoint.provider,
        names.REQUEST_MODEL: model,
        names.SERVER_ADDRESS: endpoint.address,
        names.SERVER_PORT: endpoint.port,
    }
    return _identity(names.CHAT, model, "CLIENT", attributes)


@functools.lru_cache(maxsize=_REMEMBERED_IDENTITIES)
def _identity_of_tool(name: str, tool_type: str, is_served: bool) -> SpanIdentity:
    attributes = {names.TOOL_NAME: name, names.TOOL_TYPE: tool_type}
    identity = _identity(names.EXECUTE_TOOL, name, "INTERNAL", attributes)
    # The conventions for MCP name a server's span after the method.
    return identity._replace(name=f"{names.MCP_TOOL_CALL} {name}", kind="SERVER") if is_served else identity


def _identity_of_agent(agent: AgentRecord) -> SpanIdentity:
    subject = agent.totals.name
    attributes = {names.AGENT_NAME: subject, names.REQUEST_MODEL: agent.model}
    if subject is None and agent.totals.above is None:
        subject = _name_of_site(agent.site) if agent.site and agent.site.path else agent.model
    return _identity(names.INVOKE_AGENT, subject, "INTERNAL", attributes)


def _identity(operation: str, subject: str | None, kind: str, attributes: Mapping[str, Any]) -> SpanIdentity:
    known = {name: value for name, value in attributes.items() if value}
    name = f"{operation} {subject}" if subject else operation
    return SpanIdentity(name, kind, {names.OPERATION: operation, **known})


@functools.lru_cache(maxsize=_REMEMBERED_IDENTITIES)
def _name_of_site(site: CallSite) -> str:
    """A name for an agent from the function that started it, such as `support.answer`.

    It is a guess, so it goes in the span's name and in no attribute.
    """
    module, function = os.path.splitext(os.path.basename(site.path))[0], site.function.rpartition(".")[2]
    return module if function.startswith("<") else f"{module}.{function}"


def describe_start(record: Record, attributes: dict[str, Any]) -> None:
    """What is known when the operation starts, beyond its identity."""
    if record.labels:
        attributes.update(record.labels)
    site = record.site
    if site and site.path:
        attributes[names.CODE_FILE], attributes[names.CODE_LINE] = site.path, site.line
    if isinstance(record, CallRecord):
        _describe_caller(site, attributes)
        _describe_request(record.request, attributes)
    elif isinstance(record, ToolRecord):
        if record.request.call_id:
            attributes[names.TOOL_CALL_ID] = record.request.call_id
        if record.request.inferred:
            attributes[names.TOOL_INFERRED] = True
        if record.agent_name:
            attributes[names.AGENT_NAME] = record.agent_name
    elif isinstance(record, AgentRecord) and record.inferred:
        attributes[names.AGENT_INFERRED] = True


def _describe_caller(site: CallSite | None, attributes: dict[str, Any]) -> None:
    """What the report needs in order to say where a fix goes, and in whose terms."""
    attributes[names.PROCESS_ID] = system.getpid()
    if site and site.callers:
        attributes[names.CALLERS] = site.callers
    if site and site.frameworks:
        attributes[names.FRAMEWORKS] = site.frameworks


def describe_end(record: Record, attributes: dict[str, Any]) -> None:
    """What is known when the operation ends, or so far if it is still running."""
    attributes.update(record.extra)
    if record.conversation_id:
        attributes[names.CONVERSATION_ID] = record.conversation_id
    if failure := record.failure:
        attributes[names.ERROR_TYPE] = failure.type
        if failure.status_code:
            attributes[names.STATUS_CODE] = failure.status_code
    if isinstance(record, CallRecord):
        _describe_response(record, attributes)
        if not record.is_assessed_elsewhere:
            describe_bill(record.response, attributes)
    elif isinstance(record, AgentRecord):
        describe_agent_cost(record.totals.cost, attributes)


def describe_agent_cost(cost: CostTotal, attributes: dict[str, Any]) -> None:
    """An agent's span carries no token counts, so that a sum over all spans is right."""
    if cost.priced_calls:
        _describe_cost(names.TOTAL_COST, cost.cost_usd, attributes)
    if cost.unpriced_calls:
        attributes[names.UNPRICED_CALLS] = cost.unpriced_calls
    if cost.partial_calls:
        attributes[names.PARTIAL_CALLS] = cost.partial_calls
    if cost.estimated_calls:
        attributes[names.COST_ESTIMATED] = True


def finish_reason_of(call: CallRecord) -> str | None:
    """Why the answer ended, in the conventions' words."""
    if stop_reason := call.response.stop_reason:
        return _FINISH_REASONS.get(stop_reason, stop_reason)
    return "error" if call.failure else None


def _describe_request(request: ModelRequest, attributes: dict[str, Any]) -> None:
    params = request.params
    if type(max_tokens := params.get("max_tokens")) is int:
        attributes[names.MAX_TOKENS] = max_tokens
    if type(messages := params.get("messages")) is list and not request.by_agent:
        attributes[names.MESSAGE_COUNT] = len(messages)
    if type(tools := params.get("tools")) is list:
        attributes[names.TOOL_COUNT] = len(tools)
    if request.stream:
        attributes[names.REQUEST_STREAM] = True
    if request.source:
        attributes[names.USAGE_SOURCE] = str(request.source)
    if "thread" in params and (previous := previous_turn_of(params)):
        attributes[names.PREVIOUS_RESPONSE_ID] = previous
    if not _RARE_PARAMETERS.isdisjoint(params):
        _describe_rare_parameters(params, attributes)


def _describe_rare_parameters(params: Mapping[str, Any], attributes: dict[str, Any]) -> None:
    for parameter, (name, kind) in _NUMBERS.items():
        if isinstance(number := params.get(parameter), (int, float)):
            attributes[name] = kind(number)
    if stop_sequences := list_of(params.get("stop_sequences")):
        attributes[names.STOP_SEQUENCES] = tuple(mask_text(str(sequence)) for sequence in stop_sequences)
    output_config = fields_of(params.get("output_config"))
    if effort := text_of(output_config.get("effort")):
        attributes[names.REASONING_LEVEL] = effort
    if fields_of(output_config.get("format") or params.get("output_format")).get("type") == "json_schema":
        attributes[names.OUTPUT_TYPE] = "json"


def _describe_response(call: CallRecord, attributes: dict[str, Any]) -> None:
    response = call.response
    if call.request.source:
        attributes[names.USAGE_SOURCE] = str(call.request.source)
    if response.id:
        attributes[names.RESPONSE_ID] = response.id
    if response.model:
        attributes[names.RESPONSE_MODEL] = response.model
    if response.request_id:
        attributes[names.REQUEST_ID] = response.request_id
        if response.request_id.startswith(SIMULATED_REQUEST):
            attributes[names.USAGE_SIMULATED] = True
    if response.retries:
        attributes[names.RESEND_COUNT] = response.retries
    if response.first_chunk_ns:
        attributes[names.TIME_TO_FIRST_CHUNK] = max(response.first_chunk_ns - call.start_ns, 0) / 1e9
    if response.diagnostics is not None:
        reason = fields_of(fields_of(response.diagnostics).get("cache_miss_reason"))
        if kind := text_of(reason.get("type")):
            attributes[names.API_MISS_REASON] = kind
        if type(missed := reason.get("cache_missed_input_tokens")) is int:
            attributes[names.API_MISSED_TOKENS] = missed
    if finish_reason := finish_reason_of(call):
        attributes[names.FINISH_REASONS] = (finish_reason,)
    if response.stop_reason and response.stop_reason != INTERRUPTED:
        attributes[names.STOP_REASON] = response.stop_reason


def describe_bill(response: ModelResponse, attributes: dict[str, Any]) -> None:
    """A call's usage, its cost and its cache verdict."""
    if response.usage is None:
        return
    describe_usage(response.usage, attributes)
    if response.cost_usd is not None:
        _describe_cost(names.COST, response.cost_usd, attributes)
        attributes[names.LANGFUSE_COST] = attributes[names.COST]
        if response.is_cost_estimated:
            attributes[names.COST_ESTIMATED] = True
    if response.reported_cost_usd is not None:
        attributes[names.REPORTED_COST] = response.reported_cost_usd
    if verdict := response.cache:
        describe_verdict(verdict, attributes)
        if verdict.prompt is not None:
            attributes[names.PROMPT] = verdict.prompt


def describe_verdict(verdict: Verdict, attributes: dict[str, Any]) -> None:
    """A cache verdict, as the attributes of `VERDICT_ATTRIBUTES`."""
    attributes[names.CACHE_OUTCOME] = verdict.outcome.value
    if verdict.cause:
        attributes.update(_cache_fault_of(verdict))


def miss_event(response: ModelResponse, start_ns: int) -> StepEvent | None:
    """The event for a call that missed the cache. Jaeger draws it as a tick on the span's bar."""
    if response.cache is None or response.cache.outcome is not Outcome.MISS:
        return None
    return StepEvent(names.CACHE_MISS_EVENT, start_ns, _cache_fault_of(response.cache))


def _cache_fault_of(verdict: Verdict) -> dict[str, Any]:
    details = {
        names.CACHE_CAUSE: verdict.cause and verdict.cause.value,
        names.CACHE_LOCATION: verdict.location,
        names.CACHE_OFFSET: verdict.offset,
        names.CACHE_LOST: verdict.lost_usd and _rounded(verdict.lost_usd),
    }
    return {name: value for name, value in details.items() if value is not None}


def _describe_cost(name: str, usd: float, attributes: dict[str, Any]) -> None:
    attributes[name] = _rounded(usd)
    for threshold, tag in names.COST_TAGS.items():
        if usd > threshold:
            attributes[tag] = True


def _rounded(usd: float) -> float:
    return round(usd * _DOLLAR_PARTS) / _DOLLAR_PARTS
