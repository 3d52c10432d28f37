import pytest

from otel_claude_agent.core.usage import Usage
from tests.support.conversations import HANDBOOK, MARK, named, text, turns


@pytest.fixture
def turn(bench):
    def turn(response_id, usage, after=None, **fields):
        thread = {"type": "continue", "previous_message_id": after} if after else {"type": "create"}
        request, _ = bench.start(turns("Go on"), thread=thread, **fields)
        bench.seconds += 1
        return bench.finish((request, usage), id=response_id)

    return turn


def test_a_cached_thread_with_a_fork(turn):
    turn("a", Usage(3, 5, 0, 3000), system=[text(HANDBOOK, MARK)])
    verdicts = [
        turn("b", Usage(3, 5, 3000, 500), "a", **MARK),
        turn("c", Usage(3, 5, 3000, 900), "a", **MARK),
    ]
    assert list(map(named, verdicts)) == [("hit", None, None)] * 2


def test_a_slow_tool_lets_the_entry_expire(bench, turn):
    turn("a", Usage(3, 5, 0, 3000), system=[text(HANDBOOK, MARK)])
    bench.seconds += 400
    verdict = turn("b", Usage(3, 5, 0, 3500), "a")
    assert (verdict.cause, verdict.lost_usd) == ("expired", pytest.approx(3000 * 3.45 / 1e6))


def test_a_long_thread_that_is_never_cached(turn):
    verdicts = [turn("a", Usage(900, 5)), turn("b", Usage(2000, 5), "a"), turn("c", Usage(2500, 5), "b")]
    assert [verdict.cause for verdict in verdicts] == [None, None, "no_breakpoint"]
    assert verdicts[2].lost_usd == pytest.approx(2000 * 2.7 / 1e6)


def test_a_short_read_alone_proves_nothing(turn):
    turn("a", Usage(3, 5, 0, 9000), system=[text(HANDBOOK, MARK)])
    assert named(turn("b", Usage(3, 5, 3000, 7000), "a")) == ("hit", None, None)


def test_a_thread_may_take_up_the_cache_and_lose_it(bench, turn):
    verdicts = [turn("a", Usage(900, 5)), turn("b", Usage(3, 5, 0, 3000), "a", **MARK)]
    bench.seconds += 400
    verdicts.append(turn("c", Usage(3, 5, 0, 3500), "b", **MARK))
    assert [(each.outcome, each.cause) for each in verdicts] == [
        ("uncached", None),
        ("write", None),
        ("miss", "expired"),
    ]
