"""What the program does about a call's cost and cache verdict: the least that it can."""

from __future__ import annotations

from otel_claude_agent.cache.assessor import assess
from otel_claude_agent.cache.describer import Described, PromptDescriber, describe_unseen
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.core.records import CallRecord
from otel_claude_agent.export.assessment import facts_of
from otel_claude_agent.pricing.prices import Prices, note_context_beta
from otel_claude_agent.spans import names
from otel_claude_agent.spans.writer import details_of


class CallAssessor:
    """Describes each call's prompt, and assesses the call here, hands it to the run's assessor, or both."""

    def __init__(self) -> None:
        self._describer = PromptDescriber()
        self._judge = CacheJudge()
        self._is_needed_here = False
        """Once it is, it stays so: a verdict rests on all the calls before it."""

    def assess(
        self, call: CallRecord, history_id: str | None, prices: Prices, *, here: bool, by_the_run: bool
    ) -> None:
        """Assess a call `here`, have it assessed `by_the_run`, or both. With neither, it is assessed here.

        `history_id` names the conversation that the call continues, should its request not be seen.
        """
        described = self._describe(call, history_id)
        if described.request_fingerprint is not None:
            call.extra[names.REQUEST_FINGERPRINT] = described.request_fingerprint
        self._is_needed_here |= here
        if by_the_run:
            note_context_beta(call)
            facts = details_of(call).call_facts = facts_of(call, described.description, prices)
            if facts and not self._is_needed_here:
                call.is_assessed_elsewhere = True
                return
        assess(call, described, prices, self._judge)

    def _describe(self, call: CallRecord, history_id: str | None) -> Described:
        if call.sent is None:
            return describe_unseen(call, history_id)
        try:
            return self._describer.describe(call.sent, call.response)
        except Exception:
            record_fault()  # The call still gets its price.
            return Described()
