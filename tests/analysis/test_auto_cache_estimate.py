"""The bill that the report expects of `--auto-cache`, against the same traffic under the flag's own code."""

import random

import pytest

from otel_claude_agent.analysis import auto_cache_estimate
from otel_claude_agent.analysis.auto_cache_estimate import estimate_auto_cache
from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.spans import names
from tests.support import traffic
from tests.support.books import Books


def bill_of(calls, attributes_of=lambda number: {}):
    books = Books()
    for number, call in enumerate(calls):
        books.seconds, books.attributes = traffic.START_SECONDS + call.at, attributes_of(number)
        books.send(**call.request)
    return books.bill()


def calls_of(kind, **options):
    return sorted(kind(random.Random(1), **options), key=lambda call: call.at)


def estimate_of(bill):
    return estimate_auto_cache(bill, search_fixes(bill))


@pytest.mark.parametrize(
    "kind",
    [
        traffic.chat,
        traffic.tool_loop,
        traffic.many_chats,
        traffic.slow_chats,
        traffic.private_chats,
        traffic.sliding_window,
        traffic.popular_documents,
        traffic.cached_system_prompt,
        traffic.one_off_texts,
        traffic.cold_bursts,
        traffic.moving_timestamp,
        traffic.cached_throughout,
    ],
)
def test_the_suggested_bill_is_that_under_the_flag(kind):
    calls = calls_of(kind)
    bill, share = bill_of(calls), traffic.share_of_bill(calls, traffic.AutoCache())
    estimate = estimate_of(bill)
    assert (estimate is not None) == (share < 0.95), share
    if estimate:
        print(f"{kind.__name__}: {share:.3f}, {estimate.bill_after_usd / bill.cost_usd / share - 1:+.1%}")
        assert estimate.bill_after_usd == pytest.approx(share * bill.cost_usd, rel=0.1)


@pytest.mark.parametrize(
    "attributes_of",
    [
        pytest.param(lambda number: {names.REQUEST_READ_ONLY: True}, id="out of the flag's reach"),
        pytest.param(lambda number: {names.AUTO_CACHE_SAVED: 0.0}, id="it had the flag"),
    ],
)
def test_the_flag_is_not_suggested_where_it_would_do_nothing(attributes_of):
    bill = bill_of(calls_of(traffic.chat), attributes_of)
    assert search_fixes(bill).fixes
    assert estimate_of(bill) is None


def test_each_process_knows_only_its_own_requests():
    calls = calls_of(traffic.chat)
    calls = [call._replace(conversation=(number + 0.5) / len(calls)) for number, call in enumerate(calls)]
    bill = bill_of(calls, lambda number: {names.PROCESS_ID: number})
    share = traffic.share_of_bill(calls, traffic.AutoCache(workers=len(calls), is_sticky=True))
    assert estimate_of(bill).bill_after_usd == pytest.approx(share * bill.cost_usd, rel=0.1)


def test_of_a_long_run_only_some_calls_are_planned(monkeypatch):
    bill = bill_of(calls_of(traffic.popular_documents, turns=400))
    whole = estimate_of(bill)
    monkeypatch.setattr(auto_cache_estimate, "PLANNED_BLOCKS", 900)
    part = estimate_of(bill)
    assert (whole.is_extrapolated, part.is_extrapolated) == (False, True)
    assert part.bill_after_usd == pytest.approx(whole.bill_after_usd, rel=0.1)
