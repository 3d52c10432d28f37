"""What `--auto-cache` does to the input bill, on the scripted cache."""

import gc
import random
from itertools import islice

import pytest

from otel_claude_agent.control import allowance, prefixes
from otel_claude_agent.control.placement import BreakpointPlacer
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.testing import text
from tests.support import traffic
from tests.support.traffic import MARK, MODEL, AutoCache, Call, Unchanged, input_bill, share_of_bill


def marked_calls(calls, rule=None):
    """The numbers, from 1, of the calls that got a breakpoint."""
    rule, numbers, sent = rule or AutoCache(), [], []

    class Watched:
        def send(self, call):
            request, settle = rule.send(call)
            sent.append(request)
            if request != call.request:
                numbers.append(len(sent))
            return request, settle

    input_bill(list(calls), Watched())
    return numbers


@pytest.mark.parametrize("kind", [traffic.chat, traffic.tool_loop])
@pytest.mark.parametrize(
    ("system_tokens", "turn_tokens"), [(30_000, 10), (4000, 100), (1500, 800), (20, 1200)]
)
def test_twenty_calls_of_a_conversation_cost_three_tenths(kind, system_tokens, turn_tokens):
    calls = kind(random.Random(1), 20, system_tokens, turn_tokens)
    assert share_of_bill(calls, AutoCache()) <= 0.3


def test_popular_documents_cost_half():
    assert share_of_bill(traffic.popular_documents(random.Random(2)), AutoCache()) <= 0.5


@pytest.mark.parametrize("kind", [traffic.one_off_texts, traffic.moving_timestamp, traffic.cached_throughout])
def test_traffic_that_cannot_gain_is_left_as_it_is(kind):
    assert marked_calls(kind(random.Random(1))) == []


def test_calls_that_are_sent_together_do_not_count_as_a_prefix_that_comes_back():
    assert share_of_bill(traffic.cold_bursts(random.Random(1), 128), AutoCache()) < 1.01


@pytest.mark.parametrize("seed", range(40))
def test_no_mix_costs_much_more(seed):
    calls, workers = traffic.random_mix(seed)
    assert share_of_bill(calls, AutoCache(workers, is_sticky=seed % 2 == 0)) <= 1.04


def test_a_cache_that_never_answers_costs_no_more_than_the_allowance():
    calls = traffic.chat(random.Random(1), 60, 6000, 10)
    assert 1.025 < share_of_bill(calls, AutoCache(), lost_writes=1) <= 1.035


def test_a_prefix_is_first_written_at_its_fourth_sending():
    assert marked_calls(traffic.chat(random.Random(1), 6, 8000, 10)) == [4, 5, 6]


@pytest.mark.parametrize(("earlier_calls", "first_marked"), [(3, 4), (4, 7)])
def test_the_early_allowance_ends_after_seven_calls(earlier_calls, first_marked):
    assert allowance.EARLY_CALLS == 7
    draw = random.Random(1)
    small = [call._replace(at=call.at - 100) for call in traffic.one_off_texts(draw, earlier_calls, 5, 400)]
    numbers = marked_calls([*small, *traffic.chat(draw, 9, 8000, 10)])
    assert numbers[0] - earlier_calls == first_marked


def test_the_workers_of_a_run_share_their_savings():
    draw = random.Random(1)
    calls = [call for _ in range(8) for call in traffic.chat(draw, 20, 8000, 10)]
    shared, apart = (AutoCache(32, is_sticky=True, shares_allowance=each) for each in (True, False))
    assert share_of_bill(calls, shared) < share_of_bill(calls, apart)


def test_a_change_of_habit_ends_the_writing_long_before_the_savings_do():
    draw = random.Random(1)

    def asked_twice(number):
        document = traffic.user(traffic.prose(draw, 2000), "Why?")
        return [Call(number * 20 + delay, traffic.request_of("Hi", [document])) for delay in (0, 5, 10)]

    repeated = [call for number in range(150) for call in asked_twice(number)]
    once = [asked_twice(number)[0] for number in range(150, 300)]
    written_in_vain = [number for number in marked_calls(repeated + once) if number > len(repeated)]
    assert 30 < len(written_in_vain) < 100


def test_a_prompt_whose_texts_never_return_is_not_written_for_the_habits_of_another():
    draw = random.Random(1)
    popular = list(traffic.popular_documents(draw, 100, 50, 2000, pause=1))
    once = [
        call._replace(at=200 + call.at) for call in traffic.popular_documents(draw, 60, 50, 2000, pause=400)
    ]
    written_in_vain = [number for number in marked_calls(popular + once) if number > len(popular)]
    assert 0 < len(written_in_vain) <= 8


def test_a_pdf_is_not_written_before_the_counters_have_measured_it():
    draw = random.Random(1)
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x" * 5000}
    message = {"role": "user", "content": [{"type": "document", "source": source}, text("Why?")]}
    with_pdf = [Call(1000 + 10 * number, traffic.request_of("Hi", [message])) for number in range(2)]
    assert marked_calls([*traffic.chat(draw), *with_pdf])[-2:] == [20, 22]


def test_a_program_that_writes_a_shared_document_again_and_again_gets_a_free_breakpoint():
    calls = list(traffic.popular_documents(random.Random(1), 100))
    calls = [call._replace(request={**call.request, **MARK}) for call in calls]
    assert share_of_bill(calls, AutoCache()) < 0.7


@pytest.mark.parametrize("kind", traffic.KINDS)
def test_what_it_says_it_saved_is_what_the_bill_fell_by(kind):
    calls, rule = list(islice(kind(random.Random(1)), 60)), AutoCache()
    paid, unchanged = input_bill(calls, rule), input_bill(calls, Unchanged())
    assert rule.saved_tokens == pytest.approx(unchanged - paid, abs=unchanged / 100)


def test_its_memory_is_bounded_and_holds_no_text(monkeypatch):
    monkeypatch.setattr(prefixes, "REMEMBERED_PREFIXES", 50)
    placer = BreakpointPlacer()
    for number in range(200):
        request = traffic.request_of(
            "Hi", [traffic.user(f"{number} zebra " * 500)], thread={"type": "create"}
        )
        placer.settle(placer.place(request, MODEL), Usage(1200), f"msg_{number}")

    reachable, waiting = {}, [placer]
    while waiting:
        if id(each := waiting.pop()) not in reachable and not callable(each):
            reachable[id(each)] = each
            waiting += gc.get_referents(each)
            waiting += [getattr(each, name) for name in getattr(each, "__struct_fields__", ())]
    assert sum(isinstance(each, prefixes.History) for each in reachable.values()) == 50
    assert [
        each for each in reachable.values() if isinstance(each, (str, bytes)) and "zebra" in str(each)
    ] == []
