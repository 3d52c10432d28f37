"""Plain records of what happened. Integrations fill them, and consumers hear them.

Messages, blocks and tools are in the Messages API's own form, as dicts or as the SDK's models. They are the
program's own objects, unmasked: read them, and copy what you keep.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct

from otel_claude_agent.core.clock import time_ns
from otel_claude_agent.core.cost_totals import AgentCost
from otel_claude_agent.core.errors import RequestRefusedError
from otel_claude_agent.core.fields import NO_FIELDS, code_of, fields_of, text_of
from otel_claude_agent.core.steps import Step, StepEvent
from otel_claude_agent.core.usage import Usage, UsageSource
from otel_claude_agent.core.verdicts import Cause, Outcome

ANTHROPIC, BEDROCK, VERTEX, FOUNDRY = "anthropic", "aws.bedrock", "gcp.vertex_ai", "azure.ai.inference"
"""The providers, as the GenAI conventions name them."""


INTERRUPTED = "interrupted"
"""In place of a stop reason, for a stream that the program left before its end."""
SIMULATED_REQUEST = "req_simulated_"
"""How a request id begins when a replay worked the usage out, because the request had changed."""


class Endpoint(NamedTuple):
    """Where a request goes: the provider's name, and the server if it is known."""

    provider: str = ANTHROPIC
    address: str | None = None
    port: int | None = None


_FIRST_PARTY = Endpoint()


@dataclass(slots=True)
class ModelRequest:
    """What a model was asked. Listeners get it when the call starts."""

    model: str | None
    params: Mapping[str, Any]
    """As much of the request's body as is known: `messages`, `system`, `tools`, `max_tokens` and so on."""
    endpoint: Endpoint = _FIRST_PARTY
    stream: bool = False
    source: UsageSource | None = None
    """Where the usage came from when the call itself was not seen."""
    by_agent: bool = False
    """The Claude CLI made it. Then `params` has only the newest of its messages."""


class SentRequest(Struct):
    """A request as it went over the wire."""

    body: bytes
    """The JSON as sent, in the Messages API's form."""
    params: Mapping[str, Any]
    """The SDK's dict for the same request. Only a hint, since the app may have edited it, and never kept."""
    model: str
    scope: Hashable
    """Requests with the same scope share a cache."""
    betas: str | None
    started_ns: int
    answered_ns: int
    """When the response began."""
    credential: str = ""
    """The key or token that it was sent with, from which processes derive one key for fingerprints."""
    clock_offset_ns: int = 0
    """How far a scripted API's clock has been moved ahead of ours."""
    by_agent: bool = False
    """The Claude CLI made it, so the app does not place its breakpoints."""

    def __repr__(self) -> str:
        """Without the credential."""
        return f"<SentRequest to {self.model}>"


class Verdict(Struct, frozen=True, gc=False):
    """What the cache judge found of one call."""

    outcome: Outcome
    cause: Cause | None = None
    """Only when something is wrong."""
    location: str | None = None
    """The first block or parameter that differs, such as `messages[4].content[1]`. Never prompt text."""
    offset: int | None = None
    """The index of the first character that differs, in both `texts`."""
    lost_usd: float | None = None
    prompt: str | None = None
    """The fingerprints of the prompt, encoded for the span. They hold no text."""
    texts: tuple[bytes, bytes] | None = None
    """The whole block that differs, before and after, secrets and all."""

    def __repr__(self) -> str:
        """Without the texts."""
        return f"Verdict({self.outcome}, {self.cause}, {self.location!r}, {self.offset}, {self.lost_usd})"


@dataclass(slots=True)
class ModelResponse:
    """What a model answered, with the call's usage, cost and cache verdict."""

    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None
    content: Sequence[Any] = ()
    request_id: str | None = None
    first_chunk_ns: int | None = None
    """When the first output of a stream arrived."""
    retries: int = 0
    diagnostics: Any = None
    """The API's own account of a cache miss, when the request asked for it."""
    cost_usd: float | None = None
    """Filled in when the call ends, like `cache`. None when the model has no known price."""
    is_cost_estimated: bool = False
    """Server tools hide which passes of the call were billed at long-context rates."""
    cache: Verdict | None = None
    reported_cost_usd: float | None = None
    """What a gateway says that the call cost."""
    message: Mapping[str, Any] = field(default_factory=dict)
    """The answer's own fields, such as `stop_sequence` and `container`."""


@dataclass(slots=True)
class ToolRequest:
    """What a tool was asked to do. It is `inferred` if the tool was not seen to run."""

    name: str
    call_id: str | None = None
    arguments: Any = None
    description: str | None = None
    type: str = "function"
    inferred: bool = False


@dataclass(slots=True)
class ToolResult:
    """What a tool returned, or why it failed."""

    request: ToolRequest
    content: Any = None
    failure: Failure | None = None


@dataclass(slots=True)
class Failure:
    """Why a model call, a tool call or an agent's turn failed."""

    type: str
    """Low in cardinality and free of content: it goes on every span and metric."""
    message: str | None = None
    status_code: int | None = None
    exception: BaseException | None = None
    error_code: str | None = None
    """The API's finer name for the cause, which tells a spend cap from a rate limit."""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Named by the API's error type if there is one, else by the exception's class."""
        if isinstance(error, RequestRefusedError):
            return cls(error.error_type, str(error), exception=error)
        kind = type(error)
        if kind.__name__ in ("CancelledError", "Cancelled"):
            return cls("cancelled", exception=error)
        name = (
            kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        )
        status_code = error_code = None
        if name.startswith("anthropic."):
            reported = fields_of(fields_of(getattr(error, "body", None)).get("error"))
            name = text_of(reported.get("type")) or name
            error_code = error_code_in(reported)
            # An error event in a stream comes with the status 200.
            status_code = code if (code := getattr(error, "status_code", 0)) >= 400 else None
        try:
            message = str(error)
        except Exception:
            message = None
        return cls(name, message, status_code, error, error_code)


def error_code_in(error: Mapping[str, Any]) -> str | None:
    """From the `error` object of an answer of the API's."""
    return code_of(fields_of(error.get("details")).get("error_code"))


def previous_turn_of(request: Mapping[str, Any]) -> str | None:
    """The response that a request on a server-held thread continues from."""
    return text_of(fields_of(request.get("thread")).get("previous_message_id"))


class CallSite(Struct, frozen=True, gc=False):
    """A line of the program's own code, and the way from it to a call."""

    path: str
    """Empty if only the frameworks are known, as in a program that is installed as a package."""
    line: int
    function: str
    callers: tuple[str, ...] = ()
    """The program's lines that led to this one, as `path:line`, the nearest first."""
    frameworks: tuple[str, ...] = ()
    """The outermost first."""


class Record(Struct, kw_only=True, eq=False):
    """What is known of one model call, tool call or agent run. Every consumer hears the same one."""

    start_ns: int = msgspec.field(default_factory=time_ns)
    end_ns: int | None = None
    conversation_id: str | None = None
    labels: Mapping[str, Any] = NO_FIELDS
    """The attributes that the program asked for, through `labels()` or baggage."""
    site: CallSite | None = None
    failure: Failure | None = None
    extra: dict[str, Any] = msgspec.field(default_factory=dict)
    """Further attributes, which only one integration knows of."""
    wants_arguments: bool = False
    wants_results: bool = False
    """Whether some consumer shows a tool's arguments or its result, which are dear to mask."""
    span: Any = None
    """OpenTelemetry's span."""
    step: Step = cast(Step, None)
    """The same as plain data, whatever the sampler said. The first consumer keeps it up to date."""


class CallRecord(Record):
    """One billed model call. An integration fills it, and pricing and the cache add to its response."""

    request: ModelRequest
    response: ModelResponse = msgspec.field(default_factory=ModelResponse)
    sent: SentRequest | None = None
    """None where the request cannot be seen, or no attempt was answered."""
    chunks: int = 0
    """How many deltas a stream brought, from its first output on."""
    is_shown_live: bool = False
    """Whether a live trace will show the text around a cache miss, which is dear to mask."""
    is_assessed_elsewhere: bool = False
    """Whether its cost and verdict are left to the delivery process, since no consumer here wants them."""


class ToolRecord(Record):
    """One run of a tool."""

    request: ToolRequest
    agent_name: str | None = None
    is_served: bool = False
    """Whether this process runs it for another, as an MCP server does."""
    result: Any = None


class AgentTotals(Struct, eq=False):
    """What an agent has done so far. The counts are its alone, and the cost includes its subagents'."""

    name: str | None
    above: AgentTotals | None = None
    span_id: str = ""
    model_calls: int = 0
    tool_calls: int = 0
    cost: AgentCost = msgspec.field(default_factory=AgentCost)
    last_child_end_ns: int = 0
    last_call_failed: bool = False

    def __post_init__(self) -> None:
        self.cost.above = self.above.cost if self.above else None

    def add_call(self, call: CallRecord, *, lacks_usage: bool) -> None:
        """Count a model call, and add its cost here and in the agents above.

        `lacks_usage` is for a call that was billed, but whose usage was never seen.
        """
        self.model_calls += call.request.source is None
        self.last_call_failed = call.failure is not None
        response, usage = call.response, call.response.usage
        self.cost.carry_up(
            response.cost_usd if usage else None,
            has_usage=usage is not None,
            is_partial=usage.output_tokens is None if usage else lacks_usage,
            is_estimated=response.is_cost_estimated,
        )


class AgentRecord(Record):
    """One turn of an agent, a subagent, or a run of a tool loop."""

    totals: AgentTotals
    model: str | None = None
    prompt: Sequence[Any] | str | None = None
    answer: Sequence[Any] | str | None = None
    inferred: bool = False
    """Whether it stands for a loop that the program wrote by hand."""


class Consumer:
    """Something that reacts to calls. It hears each record in the thread where it happens.

    Override what you need. The flags say which dear work has to be done for it.
    """

    wants_arguments = False
    wants_results = False
    wants_reply = False
    wants_order = False
    """Whether it shows steps as they happen, so that a call has to end before its tools start."""
    wants_progress = False
    """Whether it has to know a running call's usage so far, in case the process dies."""
    wants_assessment = True
    """Whether it reads a model call's usage attributes, cost or cache verdict."""
    assesses_calls = False
    """Whether it hands model calls to a process that prices and judges them."""

    def started(self, record: Record) -> None: ...

    def noted(self, record: Record, event: StepEvent) -> None:
        """Something happened meanwhile, such as a retry."""

    def progressed(self, record: Record) -> None:
        """More is known of a call that is still running."""

    def ended(self, record: Record) -> None: ...
