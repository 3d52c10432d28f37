"""Why the bill rose: the reasons, the places, and `--split`."""

import json
import random
from datetime import UTC, datetime

import pytest

from otel_claude_agent.spans import names
from tests.support.saved import SONNET, Saved, at

OPUS, HOUR = "claude-opus-4-6", 3_600_000


def calls(count=10, model=SONNET, tokens=(10_000, 1000), read=0, line=1, **labels):
    more = {names.LABEL_PREFIX + key: value for key, value in labels.items()}
    more |= {names.CACHE_READ_TOKENS: read, names.CODE_FILE: "app.py", names.CODE_LINE: line}
    return [(more, model, tokens)] * count


@pytest.fixture
def compare(cli, tmp_path):
    def run(base, new, *options):
        for name, traffic in (("base", base), ("new", new)):
            saved = Saved()
            for more, model, tokens in traffic:
                saved.chat(0, 1, None, more, model=model, tokens=tokens, cost=None)
            saved.write(tmp_path / name)
        command = ("compare", tmp_path / "base", tmp_path / "new", *options)
        found = json.loads(cli(*command, "--json").out)
        found["printed"] = cli(*command, columns=200).out
        found["first"] = found["drivers"][0] if found["drivers"] else None
        return found

    return run


@pytest.mark.parametrize(
    ("base", "new", "reason", "usd", "words"),
    [
        ({}, {"count": 20}, "calls", 0.45, "more calls (10 → 20)"),
        ({}, {"model": OPUS}, "model", 0.3, f"{OPUS} in place of {SONNET}"),
        ({}, {"tokens": (30_000, 1000)}, "input", 0.6, "more input (10,000 → 30,000 tokens a call)"),
        ({"read": 9000}, {}, "cache", 0.243, "a worse cache (90% → 0% read)"),
        ({}, {"tokens": (10_000, 200)}, "output", -0.12, "less output (1,000 → 200 tokens a call)"),
    ],
)
def test_one_change_has_one_reason(base, new, reason, usd, words, compare):
    found = compare(calls(**base), calls(**new))
    assert found["drivers"] == [{"where": {}, "reason": reason, "changeUsd": pytest.approx(usd)}]
    assert found["printed"].splitlines()[0].endswith(f"from {words}.")


@pytest.mark.parametrize("seed", range(8))
def test_the_drivers_add_up_to_the_change(seed, compare):
    chance = random.Random(seed)

    def some_calls():
        tokens = chance.choice((0, 500, 9000)), chance.choice((0, 70, 900))
        model, read = chance.choice((SONNET, OPUS)), chance.randint(0, tokens[0])
        return calls(chance.randint(1, 3), model, tokens, read, customer=chance.choice("abcd"))

    base, new = ([call for _ in range(5) for call in some_calls()] for _ in range(2))
    found = compare(base, new, *["--by=customer"] * (seed % 2))
    change = found["changes"]["costUsd"]["change"]
    assert sum(driver["changeUsd"] for driver in found["drivers"]) == pytest.approx(change, abs=1e-8)


def test_the_line_is_found_where_there_is_no_label(compare):
    found = compare(calls(line=1) + calls(line=2), calls(line=1) + calls(30, line=2))
    assert found["first"]["where"] == {"site": "app.py:2"}


def test_a_new_customer_is_found(compare):
    found = compare(calls(customer="old"), calls(customer="old") + calls(customer="new"))
    assert (found["first"]["where"], found["first"]["reason"]) == ({"customer": "new"}, "calls")


@pytest.mark.parametrize(("moved", "is_blamed"), [(2, True), (3, False)])
def test_a_version_or_a_line_that_only_changed_its_name_explains_nothing(moved, is_blamed, compare):
    base = calls(10 - moved, version="same") + calls(moved, version="1")
    new = calls(10 - moved, version="same") + calls(moved + 10, version="2")
    assert bool(compare(base, new)["first"]["where"]) == is_blamed


@pytest.mark.parametrize(("more", "is_blamed"), [(12, True), (11, False)])
def test_a_value_is_blamed_only_if_it_grew_more_than_the_rest(more, is_blamed, compare):
    base = calls(customer="a") + calls(customer="b")
    new = calls(10 + more, customer="a") + calls(30 - more, customer="b")
    assert bool(compare(base, new)["first"]["where"]) == is_blamed


@pytest.mark.parametrize(("opus", "words"), [(2, "in place of"), (1, "a higher price for each token")])
def test_a_model_is_named_once_it_has_a_hundredth_of_the_tokens(opus, words, compare):
    assert words in compare(calls(150), calls(150 - opus) + calls(opus, OPUS))["printed"]


@pytest.mark.parametrize(("output", "is_named"), [(1500, True), (1450, False)])
def test_a_second_reason_is_named_from_a_quarter_of_the_first_on(output, is_named, compare):
    sentence = compare(calls(), calls(tokens=(19_900, output)))["printed"].splitlines()[0]
    assert ("more output" in sentence) == is_named


def test_by_chooses_the_keys(compare):
    base = calls(customer="a", plan="free") + calls(customer="b", plan="free")
    found = compare(base, base + calls(customer="b", plan="free"), "--by=plan")
    assert found["first"]["where"] == {"plan": "free"}
    assert found["by"]["plan"] == [
        {"name": "free", "where": {"plan": "free"}, "base": 0.9, "new": 1.35, "change": 0.45, "percent": 50}
    ]
    assert "By plan" in found["printed"]


def test_an_unpriced_call_is_owned_up_to(compare):
    found = compare(calls(), calls(20) + calls(1, "mystery"))
    assert found["printed"].splitlines()[0].endswith("as far as the costs are known.")


@pytest.fixture
def hourly(file):
    """A call of $1 in each hour, from noon on."""
    saved = Saved()
    for hour in range(37):
        saved.chat(hour * HOUR, hour * HOUR + 1, cost=1.0)
    return saved.write(file)


def split_at(hour):
    return f"--split={datetime.fromtimestamp(at(hour * HOUR) / 1e9, UTC).isoformat()}"


@pytest.mark.parametrize(("hour", "is_said"), [(19, False), (21, True), (15, True)])
def test_periods_of_unequal_length_are_said_to_be(hour, is_said, cli, hourly):
    done = cli("compare", hourly, split_at(hour), "--json")
    assert json.loads(done.out)["changes"]["costUsd"].items() >= {"base": hour, "new": 37 - hour}.items()
    assert ("the periods differ in length" in done.err) == is_said


def test_a_split_can_be_a_gate(cli, hourly):
    assert cli("compare", hourly, split_at(10), "--fail-over=cost=10%").status == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([split_at(0)], "--split must have calls on both sides"),
        ([split_at(40)], "--split must have calls on both sides"),
        (["--split=soon"], "--split takes a date"),
        ([], "give two files, BASE and NEW"),
    ],
)
def test_bad_splits(options, words, cli, hourly):
    done = cli("compare", hourly, *options)
    assert done.status == 2
    assert words in done.err
