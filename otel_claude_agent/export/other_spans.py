"""What our destinations may have of spans that are not ours. The program's own exporters get them whole."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from otel_claude_agent.core.fields import NO_FIELDS
from otel_claude_agent.core.steps import Step, StepEvent, StepLink
from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import Masker

_GENAI_ATTRIBUTES = (
    *("gen_ai.", "llm.", "ai.", "anthropic.", "openai.", "mcp.", "embedding.", "retrieval.", "tool."),
    *("openinference.", "traceloop.", "langfuse.", "langsmith.", "mlflow.", "braintrust.", "pydantic_ai."),
    *("gcp.vertex.agent.", "input.value", "output.value", "request_data", "response_data"),
)
_GENAI_SCOPES = re.compile(
    "anthropic|openai|claude|genai|gen_ai|llm|strands|pydantic.ai|openinference|traceloop|langfuse|langchain"
    "|langgraph|autogen|crewai|agno|haystack|llama|dspy|bedrock|vertex|semantic.kernel|agent.framework",
    re.IGNORECASE,
)
_SAFE_TEXT = frozenset(
    (
        *(names.OPERATION, names.PROVIDER, names.REQUEST_MODEL, names.RESPONSE_MODEL, names.RESPONSE_ID),
        *(names.FINISH_REASONS, names.STOP_REASON, names.SERVICE_TIER, names.REQUEST_ID, names.OUTPUT_TYPE),
        *(names.AGENT_NAME, names.TOOL_NAME, names.TOOL_CALL_ID, names.TOOL_TYPE, names.MCP_METHOD),
        *(
            names.ERROR_TYPE,
            names.EXCEPTION_TYPE,
            names.SERVER_ADDRESS,
            "code.function.name",
            *names.FROM_BAGGAGE,
        ),
        *("gen_ai.system", "gen_ai.agent.id", "gen_ai.tool.status", "gen_ai.request.reasoning.level"),
        *("llm.model_name", "llm.provider", "llm.system", "llm.request.type", "tool.name", "tool.id"),
        *(
            "openinference.span.kind",
            "traceloop.span.kind",
            "traceloop.entity.name",
            "langfuse.observation.type",
        ),
        *("http.request.method", "http.method", "rpc.method", "rpc.service", "rpc.system"),
    )
)
# A number elsewhere may be a tool's argument.
_SAFE_NUMBERS = re.compile(
    r"(gen_ai|anthropic)\.(usage|aggregated_usage|request|response|server)\.|llm\.(token_count|usage|cost)\."
    r"|operation\.cost$|http\.|server\.port$"
)


_MASKER = Masker()


def as_exported(step: Step, *, with_content: bool) -> Step:
    """Secrets are masked. Without content capture, a GenAI span keeps only what is known to be safe."""
    return masked_step(step if with_content or not _is_genai(step) else _without_content(step))


def masked_step(step: Step, *, already_safe: Mapping[str, Any] = NO_FIELDS) -> Step:
    """A copy with every field masked that a program can write to, but for the resource.

    Attributes that are the same as in `already_safe` are passed over.
    """
    unchecked = {
        name: value
        for name, value in step.attributes.items()
        if name not in already_safe or already_safe[name] != value
    }
    checked = {name: value for name, value in step.attributes.items() if name not in unchecked}
    details = step.export_details
    if details and details.scope_attributes:
        details = replace(details, scope_attributes=_MASKER.mapping(details.scope_attributes))
    return replace(
        step,
        name=_MASKER.text(step.name),
        attributes=checked | _MASKER.mapping(unchecked),
        status_message=step.status_message and _MASKER.text(step.status_message),
        events=[
            replace(event, name=_MASKER.text(event.name), attributes=_MASKER.mapping(event.attributes))
            for event in step.events
        ],
        links=[replace(link, attributes=_MASKER.mapping(link.attributes)) for link in step.links],
        export_details=details,
    )


def _without_content(step: Step) -> Step:
    return replace(
        step,
        attributes=_known_safe(step.attributes),
        status_message=None,
        events=[
            StepEvent(each.name, each.time_ns, _known_safe(each.attributes))
            for each in step.events
            if each.name == "exception"
        ],
        links=[StepLink(each.trace_id, each.span_id, {}) for each in step.links],
    )


def _is_genai(step: Step) -> bool:
    # A program may well put the conversation's id on spans of its own.
    keys = (*(step.attributes.keys() - {names.CONVERSATION_ID}), *(event.name for event in step.events))
    return any(key.startswith(_GENAI_ATTRIBUTES) for key in keys) or bool(_GENAI_SCOPES.search(step.scope))


def _known_safe(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if name in _SAFE_TEXT or (isinstance(value, (int, float)) and _SAFE_NUMBERS.match(name))
    }
