"""Prices a transcript's calls and judges their use of the cache: by the counters, or by their requests."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from otel_claude_agent.cache.assessor import assess
from otel_claude_agent.cache.describer import PromptDescriber, describe_unseen
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.verdicts import Cause
from otel_claude_agent.importers.json_values import DAMAGE, decode_leniently
from otel_claude_agent.importers.transcripts.calls import Call
from otel_claude_agent.importers.transcripts.rows import lines_of
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.wire.transcript_requests import SavedRequest, SavedRequests
from otel_claude_agent.wire.transcripts import stamp_of

_CACHE_SCOPE = ("transcripts",)


class TranscriptAssessor:
    """Give it files roughly in the order of time, since sessions share the cache."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._describer = PromptDescriber()
        self._judge_of_counters, self._judge_of_requests = CacheJudge(), CacheJudge()

    def assess_by_counters(self, calls: Iterable[Call]) -> None:
        """The calls are those of one file, with which their histories end."""
        for call in calls:
            record, usage = call.record, call.record.response.usage
            tariff = assess(
                record, describe_unseen(record, call.history), self._prices, self._judge_of_counters
            )
            if usage and tariff:
                call.rates = tariff.rates(usage)

    def assess_by_requests(self, calls: Iterable[Call], blocks: Iterable[bytes]) -> None:
        """Reads the calls' file again, and rebuilds the requests that the CLI saved in it."""
        waiting = {call.request_ref: call for call in calls if call.has_request}
        requests = SavedRequests()
        for line in lines_of(blocks):
            # The first reading has named the damaged lines.
            with suppress(*DAMAGE):
                row = fields_of(decode_leniently(msgspec.json.decode, line.removeprefix(b"\xef\xbb\xbf")))
                request = requests.add(row)
                if request and (call := waiting.pop(str(row.get("requestRef")), None)):
                    self._assess(call, request, stamp_of(row) or 0)

    def _assess(self, call: Call, request: SavedRequest, answered_ns: int) -> None:
        response = call.record.response
        if response.usage and (parts := request.in_parts(answered_ns, _CACHE_SCOPE)):
            sent, messages = parts
            described = self._describer.describe(sent, response, messages)
            assess(call.record, described, self._prices, self._judge_of_requests)


def has_unexplained_miss(calls: Iterable[Call]) -> bool:
    """Whether the counters show a loss for which a saved request may name the cause."""
    for call in calls:
        verdict = call.record.response.cache
        if call.has_request and verdict and verdict.cause in (Cause.UNKNOWN, Cause.NO_BREAKPOINT):
            return True
    return False
