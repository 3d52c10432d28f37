"""Where each what-if is offered and where it is not: both sides of every threshold."""

import pytest

from otel_claude_agent.core.records import BEDROCK, FOUNDRY, VERTEX
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, thinking, tool_use
from tests.support.conversations import HANDBOOK, MARK, prose, text, tool
from tests.support.saved import HOSTILE, Saved

JOB = {names.PROVIDER: "anthropic", names.MESSAGE_COUNT: 1, names.CODE_FILE: "job.py", names.CODE_LINE: 3}


@pytest.fixture
def offered(file, report):
    """The what-ifs, by kind, of a made-up job. `each(number)` gives what is special about a call."""

    def run(count=20, each=lambda number: {}, pause_ms=0, saved=None, **options):
        saved = saved or Saved()
        for number in range(count):
            start = number * (100 + pause_ms)
            saved.chat(start, start + 100, more=JOB | each(number), cost=None, **options)
        return {what_if["kind"]: what_if for what_if in report(saved.write(file))["whatIfs"]}

    return run


def test_a_job_has_twenty_calls(offered):
    assert list(offered(20)) == ["model", "batch"]
    assert offered(19) == {}


def test_a_job_may_have_one_later_turn_in_ten(offered):
    assert offered(20, lambda number: {names.MESSAGE_COUNT: 3 if number < 2 else 1})["batch"]["calls"] == 18
    assert offered(20, lambda number: {names.MESSAGE_COUNT: 3 if number < 3 else 1}) == {}


def test_a_job_may_have_examples_in_its_messages_and_a_forced_tool(offered):
    assert "batch" in offered(20, lambda _: {names.MESSAGE_COUNT: 7, names.STOP_REASON: "tool_use"})


def test_calls_that_come_at_the_pace_of_people_are_no_batch(offered):
    assert "batch" in offered(pause_ms=5000)
    assert "batch" not in offered(pause_ms=5001)


@pytest.mark.parametrize(
    "attributes",
    [
        {names.REQUEST_STREAM: True},
        {names.SPEED: "fast", names.REQUEST_MODEL: "claude-opus-4-8"},
        {names.SERVICE_TIER: "priority"},
        {names.SERVICE_TIER: "batch"},
        {names.REQUEST_MODEL: "us.anthropic.claude-sonnet-4-6"},
        *({names.PROVIDER: provider} for provider in (BEDROCK, VERTEX, FOUNDRY)),
    ],
    ids=str,
)
def test_no_batch_for_calls_in_a_hurry_or_on_a_platform_without_it(offered, attributes):
    assert list(offered(20, lambda _: attributes)) == ["model"]


@pytest.mark.parametrize("above", ["server", "tool", "a span that was not saved", "a job's own span"])
def test_no_batch_for_calls_that_something_waits_for(offered, above):
    saved = Saved()
    outer = {
        "server": lambda: saved.span("POST /tickets", 0, 9999, kind="SERVER"),
        "tool": lambda: saved.tool("summarise", 0, 9999),
        "a span that was not saved": lambda: Saved().span("POST /tickets", 0, 9999),
        "a job's own span": lambda: saved.span("nightly", 0, 9999),
    }[above]()
    found = offered(saved=saved, parent=saved.span("step", 0, 9999, outer))
    assert ("batch" in found) == (above == "a job's own span")


def test_a_what_if_saves_a_twentieth_of_the_bill(offered):
    def beside(dollars):
        saved = Saved()
        saved.chat(0, 1, cost=dollars)
        return offered(saved=saved)

    # The job costs $0.09, and a batch saves half of that.
    assert "batch" in beside(0.80)
    assert "batch" not in beside(0.82)


def test_a_short_answer_has_up_to_a_hundred_tokens_and_no_thinking(offered):
    assert "model" in offered(tokens=(1000, 100))
    assert "model" not in offered(tokens=(1000, 101))
    assert "model" not in offered(20, lambda _: {names.REASONING_TOKENS: 10})


@pytest.mark.parametrize(
    ("model", "families"),
    [
        ("claude-haiku-4-5", []),
        ("claude-sonnet-4-6", ["haiku"]),
        ("claude-fable-5", ["haiku", "sonnet", "opus"]),
        ("eu.anthropic.claude-opus-4-6-v1", ["haiku", "sonnet"]),
    ],
)
def test_each_smaller_family_is_priced(offered, model, families):
    by_model = offered(model=model).get("model", {}).get("savesUsdByModel", {})
    assert [name.split("-")[1] for name in by_model] == families


@pytest.mark.parametrize(
    ("calls", "thought", "said", "is_offered"),
    [(5, 800, 200, True), (4, 800, 200, False), (5, 799, 200, False), (5, 2000, 201, False)],
)
def test_thinking_is_four_fifths_of_the_output_for_brief_answers(offered, calls, thought, said, is_offered):
    found = offered(calls, lambda _: {names.REASONING_TOKENS: thought}, tokens=(100, thought + said))
    assert ("thinking" in found) == is_offered


def test_the_thinking_of_a_tool_loop_is_left_alone(offered):
    def turn(number):
        return {
            names.REASONING_TOKENS: 900,
            names.MESSAGE_COUNT: 2 * number + 1,
            names.STOP_REASON: "tool_use",
        }

    assert offered(20, turn, tokens=(100, 950)) == {}


@pytest.mark.parametrize(
    ("model", "switch"),
    [
        ("claude-opus-5", "disabled"),
        ("claude-sonnet-5", "disabled"),
        ("claude-sonnet-5-5", "between_tools"),
        ("claude-opus-5-5", "effort"),
        ("claude-fable-5", "effort"),
    ],
)
def test_the_switch_for_thinking_is_one_that_the_model_accepts(offered, model, switch):
    what_if = offered(5, lambda _: {names.REASONING_TOKENS: 900}, tokens=(100, 950), model=model)["thinking"]
    assert switch in what_if["code"]
    assert ("save less" in what_if["check"]) == (switch == "effort")


def test_duplicates_are_three_or_more_within_one_run(offered):
    same = {names.REQUEST_FINGERPRINT: 7}
    assert offered(4, lambda _: same)["duplicates"]["calls"] == 3
    assert offered(3, lambda _: same) == {}
    assert offered(8, lambda number: same | {names.RUN_ID: str(number)}) == {}
    assert offered(8, lambda _: same, tokens=(1000, 0)) == {}


@pytest.mark.parametrize("system", ["Be brief.", HANDBOOK], ids=["short", "long"])
@pytest.mark.parametrize(
    "differ",
    [
        lambda number: {"stop_sequences": [str(number)]},
        lambda number: {"metadata": {"user_id": str(number)}},
        lambda number: {"extra_headers": {"anthropic-beta": str(number)}},
        lambda number: {"tools": [tool(str(number))]},
    ],
)
def test_requests_that_differ_in_anything_are_no_duplicates(played, system, differ):
    def app(world, fields_of):
        for number in range(5):
            world.ask("Yes.", "Is it late?", system=system, **fields_of(number))

    assert "duplicates" in played(app, lambda _: differ(0)).what_ifs
    assert "duplicates" not in played(app, differ).what_ifs


def test_a_request_that_failed_is_rightly_sent_again(played):
    def app(world):
        for number in range(5):
            with pytest.raises(Exception, match="Overloaded"):
                world.ask(Rejection(529, "overloaded_error", "Overloaded"), f"Is {number} late?")
            world.ask("Yes.", f"Is {number} late?")

    run = played(app)
    assert (run.what_ifs, run.json["paidFailures"], run.json["nothingToFix"]) == ({}, None, True)


def loop(world, results, tools=(), system="", name="read"):
    """Each result is sent with all the calls after it."""
    history, setup = (
        [{"role": "user", "content": "Begin."}],
        {"tools": [tool(name), *tools], "extra_body": MARK},
    )
    for result in results:
        call = tool_use(name)
        history.append(world.ask(Reply(call), history, system=system or prose("agent", 1100), **setup))
        content = [{"type": "tool_result", "tool_use_id": call["id"], "content": result}]
        history.append({"role": "user", "content": content})
    world.ask("Done.", history, system=system or prose("agent", 1100), **setup)


def test_a_large_result_is_one_that_is_sent_three_times(played):
    assert "tool_result" in played(loop, [prose(1, 9000), "ok", "ok"]).what_ifs
    assert "tool_result" not in played(loop, [prose(1, 9000), "ok"]).what_ifs


def test_a_large_result_has_over_two_thousand_tokens(played):
    assert "tool_result" in played(loop, [prose(turn, 2300) for turn in range(8)]).what_ifs
    assert "tool_result" not in played(loop, [prose(turn, 1950) for turn in range(8)]).what_ifs


def test_a_tool_is_unused_after_twenty_calls(played):
    spare = [tool("spare", 2000)]
    assert played(loop, ["ok"] * 19, spare).what_ifs["unused_tools"]["code"].endswith('not in ["spare"]]')
    assert played(loop, ["ok"] * 18, spare).what_ifs == {}


def test_the_names_of_tools_stay_text(played, cli):
    run = played(loop, [prose(1, 9000), *["ok"] * 20], [tool(HOSTILE, 3000)], name="x" + HOSTILE)
    assert run.what_ifs.keys() == {"tool_result", "unused_tools"}
    assert not set("\x1b\x07\r\u202e\x9b") & set(cli("report", run.file).out)


def image(pixels, number=0):
    source = {"type": "base64", "media_type": "image/png", "data": f"{pixels}x1x{number}"}
    return {"type": "image", "source": source}


@pytest.mark.parametrize(
    ("count", "tokens", "text_tokens", "is_offered"),
    [
        (3, 1000, 2800, True),
        (3, 1000, 3200, False),
        (3, 430, 9, True),
        (3, 370, 9, False),
        (2, 430, 9, False),
    ],
)
def test_images_are_a_quarter_of_the_input_and_not_small(played, count, tokens, text_tokens, is_offered):
    def app(world):
        for number in range(count):
            content = [image(tokens * 750, number), text(prose(number, text_tokens))]
            world.ask("A receipt.", [{"role": "user", "content": content}])

    assert ("images" in played(app).what_ifs) == is_offered


@pytest.mark.parametrize(("caption_bytes", "is_offered"), [(200, True), (400, False)])
def test_a_screenshot_is_a_result_with_an_image_and_little_else(played, caption_bytes, is_offered):
    results = [[image(10**6, turn), text("x" * caption_bytes)] for turn in range(6)]
    assert ("images" in played(loop, results).what_ifs) == is_offered


def test_thinking_needs_no_fingerprints(played):
    def app(world):
        for number in range(5):
            world.ask(Reply(thinking(prose(number, 500)), "Yes."), f"Is {number} late?")

    assert list(played(app).what_ifs) == ["thinking"]
