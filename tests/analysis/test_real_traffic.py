"""The simulator and the diagnosis on calls that the real API answered."""

import pytest

from tests.support.recorded import books_of, is_right, needs_recordings, predictions, recordings

pytestmark = needs_recordings


@pytest.fixture(scope="module")
def recorded():
    return recordings()


def calls_of(recorded, name):
    [calls] = [calls for (_, path), calls in recorded.items() if name in path]
    return calls


def test_the_simulator_predicts_reads_and_writes():
    results = [is_right(real, simulated) for _, real, simulated in predictions()]
    assert len(results) > 100
    assert sum(results) >= 0.98 * len(results)


def test_no_recording_has_a_miss_and_the_parts_add_up(recorded):
    for name, calls in recorded.items():
        books = books_of(calls, whole_usage=True)
        assert {verdict.cause for verdict in books.verdicts} <= {None, "too_short", "no_breakpoint"}, name
        bill = books.bill()
        assert sum(part.cost_usd for part in bill.parts) == pytest.approx(bill.cost_usd), name
        assert all(part.cost_usd > -1e-9 for part in bill.parts), name


def test_later_passes_do_not_make_a_cold_call_a_hit(recorded):
    row, body, *usages = calls_of(recorded, "cache_prefix_stable[messages-sonnet-5]")[0]
    system = body["system"] if isinstance(body["system"], str) else body["system"][0]["text"]
    calls = [(row, body | {"system": f"12:0{minute}\n{system}"}, *usages) for minute in (1, 2)]
    verdicts = books_of(calls, whole_usage=True).verdicts
    assert [(each.outcome, each.cause) for each in verdicts] == [("write", None), ("miss", "system_changed")]


def test_only_the_first_prompt_of_a_paused_turn_was_sent_again(recorded):
    calls = calls_of(recorded, "test_pause_turn_web_search_streaming_vcr")
    assert books_of(calls).verdicts[1].lost_usd == pytest.approx(2479 * 2.7e-6, rel=0.01)
    assert (books_of(calls, whole_usage=True).verdicts[1].lost_usd or 0) < 0.01


def test_a_short_first_question_is_still_a_conversation(recorded):
    assert books_of(calls_of(recorded, "test_anthropic_memory_tool")).verdicts[1].cause == "no_breakpoint"
