import json

import pytest

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.core.usage import Iteration, Usage
from otel_claude_agent.pricing.prices import Prices

RATES = {"input": 2, "output": 10, "cache_read": 0.1}
MILLION = 10**6


@pytest.fixture
def use(tmp_path):
    def use(content, encoding="utf-8"):
        path = tmp_path / "prices.json"
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
        return Prices(str(path))

    return use


def input_rate(prices, model, provider="anthropic"):
    return pytest.approx(prices.tariff_for(model, provider).cost(Usage(1)) * MILLION)


def test_own_rates_price_a_new_model_and_writes_follow_from_the_input_rate(use):
    assert Prices().tariff_for("claude-opus-9") is None
    prices = use({"claude-opus-9": RATES})
    cost = prices.tariff_for("claude-opus-9").cost(Usage(100, 10, 1000, 300, 100, web_searches=1))
    assert cost * MILLION == pytest.approx(100 * 2 + 10 * 10 + 1000 * 0.1 + 200 * 2.5 + 100 * 4 + 10_000)


def test_every_key(use):
    long_context = {"above": 1000, "input": 4, "output": 20, "cache_read": 0.2}
    prices = use(
        {
            "Mine": RATES
            | {"cache_write": 3, "cache_write_1h": 5, "web_search": 1, "long_context": long_context}
        }
    )
    assert prices.tariff_for("mine").cost(Usage(0, 0, 0, 30, 10, web_searches=1)) * MILLION == pytest.approx(
        1110
    )
    assert prices.tariff_for("mine").cost(Usage(1001)) * MILLION == pytest.approx(4004)


def test_own_rates_come_before_the_list(use):
    prices = use({"claude-sonnet-4-6": RATES})
    assert (input_rate(prices, "claude-sonnet-4-6"), input_rate(prices, "claude-opus-5")) == (2, 5)
    assert input_rate(Prices(), "claude-sonnet-4-6") == 3


def test_anthropic_s_id_covers_the_release_and_a_cloud_s_id_is_taken_as_it_is(use):
    prices = use({"claude-opus-9": RATES, "eu.anthropic.claude-opus-9": RATES | {"input": 7}})
    assert input_rate(prices, "claude-opus-9-20280101") == 2
    assert input_rate(prices, "us.anthropic.claude-opus-9", "aws.bedrock") == 2.2
    assert input_rate(prices, "eu.anthropic.claude-opus-9", "aws.bedrock") == 7
    assert prices.tariff_for("claude-opus-9-1") is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(use, encoding):
    prices = use("\r\n" + json.dumps({"mine": RATES}, indent=2).replace("\n", "\r\n\r\n"), encoding)
    assert input_rate(prices, "mine") == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        ('{"a": {"input": 1,}}', "line 1 column"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
        pytest.param(" " * 1_000_001, "larger than", id="large"),
        ([], "must be a JSON object"),
        ({"a": 3}, "'a' must be an object"),
        ({"a": {"input": 1, "output": 2}}, "'a' has no cache_read"),
        ({"a": RATES | {"ouput": 1}}, "unknown key 'ouput'"),
        ({"a": RATES | {"input": "$3"}}, "input of 'a' must be a number"),
        ({"a": RATES | {"input": -1}}, "zero or more"),
        ({"a": RATES | {"input": True}}, "must be a number"),
        ({"a": RATES | {"input": float("nan")}}, "must be a number"),
        ({"a": RATES | {"long_context": RATES}}, "long_context of 'a' has no above"),
        ({"a": RATES, "A": RATES}, "'a' is given twice"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(use, content, cause):
    with pytest.raises(InputError, match=f"prices.json: .*{cause}"):
        use(content)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.json: No such file"):
        Prices(str(tmp_path / "absent.json"))


@pytest.mark.parametrize("alias", ["Smart", "claude-smart", "claude-opus-5"])
@pytest.mark.parametrize("served", [None, "smart", "claude-sonnet-4-6", "team-deployment-7"])
def test_the_rate_for_a_requested_alias_holds_whatever_answers(use, alias, served):
    tariff = use({alias: RATES}).tariff_of_call("anthropic", "gateway", alias, served)
    assert tariff.cost(Usage(MILLION)) == pytest.approx(2)


def test_an_alias_covers_its_own_iterations_and_not_an_advisor_s(use):
    iterations = (
        Iteration("message", "claude-sonnet-4-6", Usage(MILLION)),
        Iteration("advisor_message", "claude-opus-5", Usage(MILLION)),
    )
    usage = Usage(2 * MILLION, iterations=iterations)
    assert use({"smart": RATES}).tariff_for("smart").cost(usage) == pytest.approx(2 + 5)
