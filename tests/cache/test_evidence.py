"""Evidence counts in this order: the API's own word, the clock, the prompts."""

import pytest

from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.usage import Usage
from tests.support.conversations import (
    HANDBOOK,
    MARK,
    MARK_1H,
    Worker,
    named,
    prose,
    story,
    text,
    tool,
    turns,
)

SYSTEM = [text(HANDBOOK, MARK)]
WRITE_OVER_READ = (3.75 - 0.30) / 1e6


def reason(kind, tokens=2000):
    return {"diagnostics": {"cache_miss_reason": {"type": kind, "cache_missed_input_tokens": tokens}}}


def dropped(*paths, kind="thinking_dropped"):
    return {"message": {"input_transformations": [{"type": kind, "path": path} for path in paths]}}


def evict(bench):
    bench.cache = type(bench.cache)(1024)


def answered(bench, answer, messages, **fields):
    call = bench.start(messages, **fields)
    bench.seconds += 1
    return bench.finish(call, **answer)


def test_the_api_names_a_miss_that_no_call_of_ours_explains(bench):
    verdict = answered(bench, reason("tools_changed"), turns("Hi"), system=SYSTEM)
    assert named(verdict) == ("miss", "tools_changed", None)
    assert verdict.lost_usd == pytest.approx(2000 * WRITE_OVER_READ)


def test_the_api_goes_before_the_clock_and_our_count_before_its_estimate(bench):
    bench.send(turns("Hi"), system=SYSTEM)
    bench.seconds += 400
    verdict = answered(bench, reason("system_changed"), turns("Hi"), system=SYSTEM)
    assert (verdict.cause, verdict.lost_usd) == ("system_changed", pytest.approx(3000 * WRITE_OVER_READ))


def test_where_the_api_agrees_the_block_is_still_named(bench):
    bench.send(turns("Hi"), system=[text(f"1 {HANDBOOK}", MARK)])
    verdict = answered(bench, reason("system_changed"), turns("Hi"), system=[text(f"2 {HANDBOOK}", MARK)])
    assert (verdict.location, verdict.offset) == ("system[0]", 0)


@pytest.mark.parametrize("kind", ["unavailable", "previous_message_not_found", "a_later_kind", None, 7])
def test_a_reason_that_names_no_change_is_passed_over(bench, kind):
    assert named(answered(bench, reason(kind), turns("Hi"), system=SYSTEM)) == ("write", None, None)


def test_a_change_after_the_last_breakpoint_loses_nothing_whatever_the_api_says(bench):
    bench.send(turns("Hi"), system=SYSTEM)
    assert named(answered(bench, reason("messages_changed"), turns("Bye"), system=SYSTEM)) == (
        "hit",
        None,
        None,
    )


def test_a_dropped_thinking_block_explains_the_first_miss_only(bench):
    bench.send(turns(*story(1, 3), mark=MARK), system=SYSTEM)
    verdicts = []
    for count in (5, 7):
        evict(bench)
        messages = turns(*story(1, count), mark=MARK)
        verdicts.append(named(answered(bench, dropped("messages.1.content.0"), messages, system=SYSTEM)))
    assert verdicts == [("miss", "messages_changed", "messages[1].content[0]"), ("miss", "unknown", None)]


@pytest.mark.parametrize(
    "answer", [dropped("messages.1.content.0", kind="thinking_mismatch_allowed"), dropped("secret", None)]
)
def test_other_transformations_explain_nothing(bench, answer):
    bench.send(turns("Hi"), system=SYSTEM)
    evict(bench)
    assert named(answered(bench, answer, turns("Hi"), system=SYSTEM)) == ("miss", "unknown", None)


def test_the_clock_goes_before_a_change(bench):
    bench.send(turns("Hi"), system=[text(f"1 {HANDBOOK}", MARK)])
    bench.seconds += 400
    assert bench.send(turns("Hi"), system=[text(f"2 {HANDBOOK}", MARK)]).cause == "expired"


@pytest.mark.parametrize("count", [1, 5], ids=["asked again", "appended"])
def test_a_call_that_changed_nothing_is_not_blamed_for_another_conversation(bench, count):
    def send(user, count):
        return bench.send(turns(*story(user, count), mark=MARK), system=[text(f"{user}. {HANDBOOK}", MARK)])

    send("Ada", 1), send("Ada", min(count, 3)), send("Bob", 1)
    evict(bench)
    assert named(send("Ada", count)) == ("miss", "unknown", None)


def test_nothing_is_lost_where_the_shared_part_is_below_the_minimum(bench):
    system = [text(prose("rules", 800), MARK)]
    bench.send(turns(prose(1, 3000), mark=MARK), system=system, tools=[tool("look")])
    assert named(bench.send(turns(prose(2, 3000), mark=MARK), system=system)) == ("write", None, None)


def test_a_history_written_again_behind_a_breakpoint_on_a_passing_note(bench):
    said = story(1, 7, 500)
    verdicts = [
        bench.send(turns(*said[:last], [text(said[last]), text(f"Now: {last}", MARK)]), system=SYSTEM)
        for last in (0, 2, 4, 6)
    ]
    assert [verdict.location for verdict in verdicts] == [
        None,
        *(f"messages[{n}].content[1]" for n in (0, 2, 4)),
    ]
    assert verdicts[-1].lost_usd == pytest.approx(2500 * WRITE_OVER_READ, rel=0.02)


def test_an_unmarked_history_is_a_fault_for_as_long_as_the_app_s_entries_live(bench):
    bench.send(turns(*story(1, 1, 2000)), system=[text(HANDBOOK, MARK_1H)])
    bench.seconds += 400
    assert bench.send(turns(*story(1, 3, 2000)), system=[text(HANDBOOK, MARK_1H)]).cause == "no_breakpoint"


def test_one_judge_sees_a_change_between_two_workers(bench):
    judge = CacheJudge()
    for second in range(2):
        bench.worker = Worker(judge)
        verdict = bench.send(turns("Hi"), system=[text(f"12:0{second}\n{HANDBOOK}", MARK)])
    # Neither worker has both texts, so the character is not known.
    assert (*named(verdict), verdict.offset) == ("miss", "system_changed", "system[0]", None)


def test_an_answer_that_used_no_tokens_leaves_no_trace(bench):
    request, usage = bench.start(turns("Hi"), system=SYSTEM)
    assert bench.finish((request, Usage(0, 0))).prompt is None
    assert named(bench.finish((request, usage))) == ("write", None, None)


def test_an_edit_explains_a_miss_that_begins_before_it(bench):
    said = story(1, 5)
    bench.send(turns(*said[:3], mark=MARK), system=SYSTEM)
    evict(bench)
    verdict = bench.send(turns(*said[:2], f"{said[2]}!", *said[3:], mark=MARK), system=SYSTEM)
    assert verdict.cause == "messages_changed"
