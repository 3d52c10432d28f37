import asyncio
import math
import os
import pickle
import shutil

import anthropic
import pytest
from opentelemetry import trace

import otel_claude_agent as oca
from otel_claude_agent import integrations
from otel_claude_agent.control import budgets
from otel_claude_agent.control.ledger import Ledger, create_ledger
from otel_claude_agent.core import guard
from otel_claude_agent.testing import Rejection, Reply, capture_spans
from tests.support.clients import MODEL, WAYS

QUESTION = {"model": MODEL, "max_tokens": 50, "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture(autouse=True)
def ten_cents_a_call(api):
    usage = {"input_tokens": 30_000, "output_tokens": 667}
    api.responder = lambda request: Reply("Yes.", usage=usage)


def calls_until_refused(ask, most=50):
    for count in range(most):
        try:
            ask()
        except oca.BudgetExceededError as error:
            return count, error
    pytest.fail("no call was refused")


def asker(api, **changes):
    client = api.client()
    return lambda: client.messages.create(**{**QUESTION, **changes})


def test_the_call_after_the_budget_is_spent_is_not_sent_or_retried(api):
    with oca.budget(0.25) as budget:
        count, error = calls_until_refused(asker(api))
    assert count == len(api.requests) == 3
    assert str(error) == "The budget of $0.25 for a block is spent: its calls have cost $0.30"
    assert (
        (error.limit_usd, error.spent_usd) == (0.25, budget.spent_usd) == (0.25, pytest.approx(0.3, abs=1e-3))
    )
    assert vars(pickle.loads(pickle.dumps(error))) == vars(error)
    asker(api)()


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_every_route_is_counted_and_refused(api, way):
    with oca.budget(0.15):
        count, _ = calls_until_refused(lambda: way.ask(api.url))
    assert count == len(api.requests) == 2


def test_a_refused_call_has_a_span_and_the_warning_comes_once_at_four_fifths(api):
    ask = asker(api)
    with capture_spans() as spans, oca.budget(1):
        for _ in range(7):
            ask()
        assert guard._warnings == set()
        ask()
        assert guard._warnings == {"a block has used 80% of its budget of $1.00"}
        calls_until_refused(ask)
    assert [span.attributes.get("error.type") for span in spans.chats] == [None] * 10 + ["budget_exceeded"]
    assert len(guard._warnings) == 1


def test_blocks_nest(api):
    ask = asker(api)
    with oca.budget(0.45):
        with oca.budget(0.15):
            assert calls_until_refused(ask)[0] == 2
        with oca.budget(5):
            count, error = calls_until_refused(ask)
    assert (count, error.limit_usd) == (3, 0.45)


def test_a_block_follows_its_tasks_and_no_others(api):
    async def loop(client):
        for count in range(6):
            try:
                await client.messages.create(**QUESTION)
            except oca.BudgetExceededError:
                return count
        return 6

    async def main():
        client = api.async_client()
        with oca.budget(0.35):
            inside = [asyncio.create_task(loop(client)) for _ in range(2)]
        return await asyncio.gather(asyncio.create_task(loop(client)), *inside)

    outside, *inside = asyncio.run(main())
    assert outside == 6
    assert sum(inside) in (4, 5)


def test_an_adapter_raises_the_same_error(api):
    with oca.AnthropicChatModel(MODEL) as model, oca.budget(0.15):
        assert calls_until_refused(lambda: model.chat("Hi"))[0] == 2


def test_each_trace_has_its_own(api):
    with oca.configure(budget_per_trace=0.15):
        ask = asker(api)
        for _ in range(2):
            with trace.get_tracer("app").start_as_current_span("request"):
                assert calls_until_refused(ask)[0] == 2


def test_a_model_with_no_price_is_refused_until_it_has_one(api, tmp_path):
    ask = asker(api, model="claude-house-blend")
    with oca.budget(1):
        count, error = calls_until_refused(ask)
    assert (count, "claude-house-blend has no known price" in str(error), "--prices" in str(error)) == (
        0,
        True,
        True,
    )

    (tmp_path / "prices.json").write_text(
        '{"claude-house-blend": {"input": 10, "output": 10, "cache_read": 1}}'
    )
    with oca.configure(budget=0.5, prices=tmp_path / "prices.json"):
        assert calls_until_refused(ask)[0] == 2


def test_a_call_with_no_usage_counts_at_an_estimate(api):
    api.responder = lambda request: Reply("Yes.", fields={"usage": None})
    with oca.budget(5) as budget:
        asker(api, max_tokens=16_000, system="x" * 30_000)()
    assert budget.spent_usd == pytest.approx(10_000 * 3e-6 + 2000 * 15e-6, rel=0.01)


def test_a_stream_that_is_left_counts_its_output_at_an_estimate(api):
    with oca.budget(5) as budget, asker(api, max_tokens=1000, stream=True)() as stream:
        next(stream)
    assert budget.spent_usd == pytest.approx(30_000 * 3e-6 + 1000 * 15e-6)


def test_a_call_that_the_api_rejects_costs_nothing(api):
    api.script(Rejection())
    with oca.budget(5) as budget, pytest.raises(anthropic.BadRequestError):
        asker(api)()
    assert budget.spent_usd == 0


def test_calls_are_refused_when_the_shared_total_is_gone(api, tmp_path):
    os.mkdir(folder := tmp_path / "ledger")
    create_ledger(str(folder))
    ask = asker(api)
    with integrations.enforce(budgets.Budget(5, "the run", Ledger(str(folder)))):
        ask()
        shutil.rmtree(folder)
        count, error = calls_until_refused(ask)
    assert (count, "its total cannot be read" in str(error)) == (0, True)


@pytest.mark.expects_fault
def test_a_fault_of_ours_refuses_the_call_too(api, monkeypatch):
    monkeypatch.setattr(budgets, "_estimated_usage", None)
    with oca.budget(5):
        assert calls_until_refused(asker(api))[0] == 0


def test_the_totals_of_traces_that_ended_long_ago_are_forgotten():
    ledger = Ledger()
    ledger.add({"trace 1 spent": 1, "budget spent": 1})
    ledger.forget("trace ", idle_seconds=budgets.TRACE_IDLE_SECONDS)
    assert len(ledger.amounts("")) == 2
    ledger.forget("trace ", idle_seconds=0)
    assert ledger.amounts("") == {"budget spent": 1}


@pytest.mark.parametrize("limit", [0, -1, math.nan, math.inf, "lots", True, [5]])
def test_a_limit_is_a_positive_number(limit):
    with pytest.raises(ValueError, match="must be a positive number"), oca.budget(limit):
        pass
    with pytest.raises(ValueError, match="must be a positive number"):
        oca.configure(budget_per_trace=limit)
