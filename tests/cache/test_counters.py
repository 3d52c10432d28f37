import pytest

from otel_claude_agent.cache.counters import UnseenHistory
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.core.verdicts import PromptDescription
from otel_claude_agent.pricing.prices import Prices
from tests.support.conversations import MODEL, named

tariff_for = Prices().tariff_for

FIRST = Usage(3, 50, 0, 10_000)
ALL_AGAIN = Usage(3, 50, 0, 10_200)


@pytest.fixture
def history():
    return UnseenHistory()


@pytest.fixture
def judge(history):
    cache_judge = CacheJudge()

    def judge(usage, seconds=0, model=MODEL, api=None):
        description = PromptDescription(model, seconds * 10**9, history_id=history.id, api=api)
        return cache_judge.judge(description, usage, tariff_for(model))

    return judge


def test_a_growing_conversation(judge):
    verdicts = [judge(FIRST), judge(Usage(3, 50, 10_000, 200), 200), judge(Usage(3, 50, 10_200, 90), 400)]
    assert list(map(named, verdicts)) == [("write", None, None), ("hit", None, None), ("hit", None, None)]


@pytest.mark.parametrize(
    ("for_an_hour", "seconds", "cause"),
    [(0, 299, "unknown"), (0, 301, "expired"), (10_000, 301, "unknown"), (10_000, 3601, "expired")],
)
def test_only_the_clock_proves_expiry(judge, for_an_hour, seconds, cause):
    judge(Usage(3, 50, 0, 10_000, for_an_hour))
    verdict = judge(ALL_AGAIN, seconds)
    assert named(verdict) == ("miss", cause, None)
    assert verdict.lost_usd == pytest.approx(10_000 * 3.45 / 1e6)


def test_a_read_does_not_show_the_lifetime(judge):
    judge(Usage(3, 50, 10_000))
    assert judge(ALL_AGAIN, 400).cause == "unknown"


def test_a_partial_miss(judge):
    judge(FIRST)
    assert judge(Usage(3, 50, 8000, 2200)).lost_usd == pytest.approx(2000 * 3.45 / 1e6)


def test_model_changed(judge):
    judge(FIRST)
    assert named(judge(Usage(3, 50, 0, 9000), model="claude-opus-5")) == ("miss", "model_changed", "model")


def test_a_reset_forgets(history, judge):
    judge(FIRST)
    history.reset()
    assert named(judge(ALL_AGAIN)) == ("write", None, None)


def test_a_shorter_prompt_proves_nothing(judge):
    judge(FIRST)
    assert judge(Usage(3, 50, 4000, 1000)).cause is None


def test_counts_with_server_tools_prove_nothing(judge):
    judge(Usage(3, 50, 5000, 5000, web_searches=1))
    assert judge(Usage(3, 50, 5000, 6000)).cause is None


def test_a_message_with_no_usage_is_passed_over(judge):
    judge(FIRST)
    assert judge(Usage(), model="<synthetic>").cause is None
    assert judge(ALL_AGAIN, 301).cause == "expired"


def test_a_conversation_that_never_caches(judge):
    first, second, late = judge(Usage(5000, 50)), judge(Usage(5200, 50)), judge(Usage(5400, 50), 301)
    assert [first.cause, second.cause, late.cause] == [None, "no_breakpoint", None]
    assert second.lost_usd == pytest.approx(5000 * 2.7 / 1e6)
