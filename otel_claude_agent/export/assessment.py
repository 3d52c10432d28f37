"""A model call's cost and cache verdict, worked out by the process that reads the channel.

That process sees the calls of every worker, so it can tell when one spoiled the cache for another. And what
it does, the program is spared. The program assesses a call as well only if something of its own reads the
result, and both use the same functions.
"""

from __future__ import annotations

import msgspec

from otel_claude_agent.cache.assessor import assess
from otel_claude_agent.cache.describer import Described
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.fields import NO_FIELDS
from otel_claude_agent.core.guard import record_fault, warn_once
from otel_claude_agent.core.records import CallRecord, Endpoint, ModelRequest, ModelResponse
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.usage import Usage, UsageSource
from otel_claude_agent.core.verdicts import PromptDescription
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.spans import names
from otel_claude_agent.spans.attributes import VERDICT_ATTRIBUTES, describe_bill, describe_verdict, miss_event


class CallFacts(msgspec.Struct, array_like=True, gc=False):
    """All that it takes to price a call and to judge it. It holds no text of the prompt or the reply."""

    endpoint: Endpoint
    requested_model: str | None
    served_model: str | None
    source: UsageSource | None
    usage: Usage
    reported_cost_usd: float | None
    description: PromptDescription | None
    price_file: str | None
    """The one that is in effect in the program."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(CallFacts).decode


def facts_of(call: CallRecord, description: PromptDescription | None, prices: Prices) -> bytes | None:
    """Its `CallFacts`, encoded. None for a call with no usage, or with a value that cannot be encoded."""
    request, response = call.request, call.response
    if response.usage is None:
        return None
    facts = CallFacts(
        request.endpoint,
        request.model,
        response.model,
        request.source,
        response.usage,
        response.reported_cost_usd,
        description,
        prices.path,
    )
    try:
        return _encode(facts)
    except (TypeError, ValueError, OverflowError):
        return None


class RunAssessor:
    """Assesses the calls of all the processes of a run. Give it their steps in the order of their ends."""

    def __init__(self, price_file: str | None) -> None:
        self._judge = CacheJudge()
        self._price_file = price_file
        try:
            self._prices = Prices(price_file)
        except InputError as error:
            warn_once(str(error))
            self._prices = Prices()

    def complete(self, step: Step) -> bool:
        """Write the result on a step that came with its call's facts. False for any other step."""
        local = step.local
        if local is None or local.call_facts is None:
            return False
        facts, local.call_facts = _decode(local.call_facts), None
        response = ModelResponse(
            model=facts.served_model, usage=facts.usage, reported_cost_usd=facts.reported_cost_usd
        )
        request = ModelRequest(facts.requested_model, NO_FIELDS, facts.endpoint, source=facts.source)
        call = CallRecord(request, response)
        try:
            assess(call, Described(facts.description), self._prices, self._judge)
        except Exception:
            record_fault()  # The call keeps its usage, and its price if the fault is the judge's.
        if not local.is_assessed:
            describe_bill(response, step.attributes)
        elif response.cache and facts.price_file == self._price_file:
            _replace_verdict(step, response)
        else:
            return True  # The program's own prices decide what a miss cost.
        if event := miss_event(response, step.start_ns):
            step.events.append(event)
        return True


def _replace_verdict(step: Step, response: ModelResponse) -> None:
    """The program's judge has seen the calls of that process alone."""
    verdict, attributes = response.cache, step.attributes
    assert verdict is not None
    assert step.local is not None
    place = attributes.get(names.CACHE_LOCATION), attributes.get(names.CACHE_OFFSET)
    if place != (verdict.location, verdict.offset):
        step.local.changed_text = None
    for name in VERDICT_ATTRIBUTES:
        attributes.pop(name, None)
    describe_verdict(verdict, attributes)
    step.events = [event for event in step.events if event.name != names.CACHE_MISS_EVENT]
