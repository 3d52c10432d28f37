"""Gives the spans of other tracers the attribute names and the meanings of ours."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.packed_list import PackedList
from otel_claude_agent.core.steps import Step
from otel_claude_agent.importers.json_values import parsed
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attribute_values import Attributes, count_of, has_usage, label_of, model_of
from otel_claude_agent.spans.usage import describe_usage
from otel_claude_agent.wire.messages import read_usage

T = TypeVar("T")

OPERATION_INFERRED = "claude_agent.operation.inferred"
"""On a span that names no operation, and is taken for a model call because of its model and its tokens."""

_OWN_MARKS = (names.COST, names.MESSAGE_COUNT, names.CACHE_OUTCOME, names.USAGE_SOURCE, names.TOOL_INFERRED)
"""Only our tracer writes these."""
_OPENINFERENCE_KIND = "openinference.span.kind"
_RENAMED = {
    names.OLDER_CACHE_WRITE_TOKENS: names.CACHE_WRITE_TOKENS,
    names.SDK_TOOL_RESULT: names.TOOL_RESULT,
}
_SYNONYMS = {
    # Earlier conventions, and OpenLLMetry.
    "gen_ai.usage.prompt_tokens": names.INPUT_TOKENS,
    "gen_ai.usage.completion_tokens": names.OUTPUT_TOKENS,
    "gen_ai.usage.cache_read_input_tokens": names.CACHE_READ_TOKENS,
    "gen_ai.usage.cache_creation_input_tokens": names.CACHE_WRITE_TOKENS,
    # OpenInference.
    "llm.model_name": names.REQUEST_MODEL,
    "llm.token_count.prompt": names.INPUT_TOKENS,
    "llm.token_count.completion": names.OUTPUT_TOKENS,
    "llm.token_count.prompt_details.cache_read": names.CACHE_READ_TOKENS,
    "llm.token_count.prompt_details.cache_write": names.CACHE_WRITE_TOKENS,
    # Vercel's AI SDK.
    "ai.usage.inputTokenDetails.cacheReadTokens": names.CACHE_READ_TOKENS,
    "ai.usage.inputTokenDetails.cacheWriteTokens": names.CACHE_WRITE_TOKENS,
    "ai.usage.cachedInputTokens": names.CACHE_READ_TOKENS,
}
_VERCEL_METADATA = "ai.response.providerMetadata"
_COMPACTION = {
    names.SDK_COMPACTION_INPUT_TOKENS: names.INPUT_TOKENS,
    names.SDK_COMPACTION_OUTPUT_TOKENS: names.OUTPUT_TOKENS,
}


def tracer_name(step: Step) -> str:
    """A console dump, and some backends' downloads, do not name the tracer."""
    return step.scope or (names.SCOPE if any(name in step.attributes for name in _OWN_MARKS) else "")


class Translator(Generic[T]):
    """Translates the spans of one run. Each comes with a value of the caller's, which goes back with it.

    Our input count includes the cached tokens, and some tracers' does not. A span shows that only if its
    input is less than its cached tokens. That then holds for all the spans of its tracer, so those that
    leave it open are held back until the end.
    """

    def __init__(self) -> None:
        self._leaving_cache_out: set[Hashable] = set()
        self._held: dict[Hashable, PackedList[tuple[T, Step]]] = defaultdict(PackedList)

    def translate(self, companion: T, step: Step) -> bool:
        """False if the step is held back."""
        attributes = step.attributes
        _rename(attributes)
        if names.OPERATION not in attributes and _is_model_call(attributes):
            attributes[names.OPERATION], attributes[OPERATION_INFERRED] = names.CHAT, True
        if names.INPUT_TOKENS in attributes and names.OUTPUT_TOKENS not in attributes:
            attributes[names.USAGE_PARTIAL] = True
        if attributes.get(names.OPERATION) != names.CHAT:
            return True
        has_whole_input = _VERCEL_METADATA in attributes and _read_vercel_metadata(attributes)
        if _lacks_lifetimes(attributes):
            attributes[names.COST_ESTIMATED] = True
        tokens_in, cached = count_of(attributes, names.INPUT_TOKENS), _cached_tokens(attributes)
        if tokens_in is None or not cached or has_whole_input:
            return True
        # One tracer may pass on what each provider counts.
        provider = label_of(attributes, names.PROVIDER) or label_of(attributes, "gen_ai.system")
        tracer = step.scope, step.scope_version, provider
        if tokens_in < cached:
            self._leaving_cache_out.add(tracer)
        self._held[tracer].append((companion, step))
        return False

    def held_back(self) -> Iterator[tuple[T, Step]]:
        while self._held:
            tracer, steps = self._held.popitem()
            for companion, step in steps:
                if tracer in self._leaving_cache_out:
                    step.attributes[names.INPUT_TOKENS] += _cached_tokens(step.attributes)
                yield companion, step


def _rename(attributes: dict[str, Any]) -> None:
    for theirs, ours in _RENAMED.items():
        if theirs in attributes:
            attributes.setdefault(ours, attributes.pop(theirs))
    for theirs, ours in _SYNONYMS.items():
        if theirs in attributes:
            attributes.setdefault(ours, attributes[theirs])
    # The anthropic SDK leaves what a compaction was billed out of the call's own counts.
    for extra, total in _COMPACTION.items():
        if tokens := count_of(attributes, extra):
            attributes[total] = (count_of(attributes, total) or 0) + tokens


def _read_vercel_metadata(attributes: dict[str, Any]) -> bool:
    """Take the counts that Vercel's AI SDK has only in the provider's metadata. True if they are whole."""
    providers = fields_of(parsed(attributes[_VERCEL_METADATA]))
    anthropic, bedrock = fields_of(providers.get("anthropic")), fields_of(providers.get("bedrock"))
    usage = read_usage(anthropic.get("usage"))
    if usage.input_tokens:
        if not usage.iterations:
            # For a stream, the metadata may hold the usage with which it began.
            usage.output_tokens = count_of(attributes, names.OUTPUT_TOKENS)
        describe_usage(usage, attributes)
        return True
    if read := count_of(anthropic, "cacheReadInputTokens"):
        attributes.setdefault(names.CACHE_READ_TOKENS, read)
    of_bedrock = count_of(fields_of(bedrock.get("usage")), "cacheWriteInputTokens")
    if written := count_of(anthropic, "cacheCreationInputTokens") or of_bedrock:
        attributes.setdefault(names.CACHE_WRITE_TOKENS, written)
    if of_bedrock is not None and names.CACHE_READ_TOKENS not in attributes:
        # Before version 6, a call that is not streamed has Bedrock's cache reads nowhere.
        attributes[names.USAGE_PARTIAL] = True
    return False


def _lacks_lifetimes(attributes: Attributes) -> bool:
    """Whether a cost that is yet to be worked out has cache writes that may live 5 minutes or an hour."""
    return bool(count_of(attributes, names.CACHE_WRITE_TOKENS)) and not any(
        name in attributes for name in (names.COST, names.CACHE_WRITE_5M_TOKENS, names.CACHE_WRITE_1H_TOKENS)
    )


def _is_model_call(attributes: Attributes) -> bool:
    """An embedding has a model and input too, and an agent's span may have its totals."""
    if _OPENINFERENCE_KIND in attributes:
        return attributes[_OPENINFERENCE_KIND] == "LLM" and has_usage(attributes)
    has_model = names.REQUEST_MODEL in attributes or names.RESPONSE_MODEL in attributes
    is_claude = has_model and "claude" in model_of(attributes).lower()
    return (has_model and names.OUTPUT_TOKENS in attributes) or (is_claude and has_usage(attributes))


def _cached_tokens(attributes: Attributes) -> int:
    read, written = (
        count_of(attributes, names.CACHE_READ_TOKENS),
        count_of(attributes, names.CACHE_WRITE_TOKENS),
    )
    return (read or 0) + (written or 0)
