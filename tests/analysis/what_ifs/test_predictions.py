"""An app with each waste gets its what-if, and the app changed as advised is billed what was predicted."""

import functools
import json
import math
from types import SimpleNamespace

import pytest

from otel_claude_agent.analysis import sampling
from otel_claude_agent.analysis.what_ifs import fixed_bill
from otel_claude_agent.testing import Reply, thinking, tool_use
from tests.support import agents
from tests.support.conversations import HANDBOOK, MARK, MODEL, prose, text, tool

OPUS = "claude-opus-4-6"
TOOLS = [tool(name, 400) for name in ("search", "read", "refund", "escalate", "coupon", "stock")]

with_and_without_a_fix = pytest.mark.parametrize("has_fix", [False, True], ids=["cached", "after a fix"])


def assert_holds(what_if, changed):
    """Both the bill that is left and the saving are within 10%."""
    before = what_if["billAfterUsd"] + what_if["savesUsd"]
    print(f"{what_if['kind']}: {what_if['billAfterUsd'] / changed.cost - 1:+.1%} of the bill")
    assert what_if["billAfterUsd"] == pytest.approx(changed.cost, rel=0.1)
    assert what_if["savesUsd"] == pytest.approx(before - changed.cost, rel=0.1)
    assert what_if["kind"] not in changed.what_ifs
    assert what_if["check"]


def arguments_of(what_if, **names):
    return eval(f"dict({what_if['code']}\n)", names)


def variable_after(what_if, name, **names):
    exec(what_if["code"], names)
    return names[name]


def handbook(is_cached):
    return [text(HANDBOOK, MARK if is_cached else None)]


def classifier(world, count=30, **fields):
    for number in range(count):
        world.ask("billing", f"Which team answers ticket {number}?", **{"model": OPUS} | fields)


def batched_classifier(world, count=30, **fields):
    """The scripted API bills the same requests, and gives their answers as a batch's results."""
    classifier(world, count, **fields)
    world.spans.clear()
    results = [{"custom_id": "c", "result": {"type": "succeeded", "message": m}} for m in world.api.billed]
    path = "/v1/messages/batches/b1"
    world.api.serve(path, {"id": "b1", "results_url": f"{world.api.url}{path}/results"})
    world.api.serve(f"{path}/results", "\n".join(map(json.dumps, results)).encode(), "application/x-jsonl")
    assert len(list(world.client.messages.batches.results("b1"))) == count


def test_a_job_of_short_calls_in_a_batch(played):
    what_if = played(classifier).what_ifs["batch"]
    assert (what_if["calls"], what_if["firstStep"]) == (30, 1)
    assert "conftest.py:" in what_if["site"]
    assert_holds(what_if, played(batched_classifier))


@with_and_without_a_fix
def test_a_job_of_long_calls_in_a_batch(played, has_fix):
    run = played(classifier, system=handbook(not has_fix), model=MODEL)
    assert bool(run.json["fixes"]) == has_fix
    assert "Cache hits" in run.what_ifs["batch"]["check"]
    assert_holds(run.what_ifs["batch"], played(batched_classifier, system=handbook(True), model=MODEL))


def faq(world, change=None, **fields):
    def ask(question):
        return world.ask(prose(question, 150), question, **fields)

    if change:
        ask = variable_after(change, "ask", ask=ask, functools=functools)
    for number in range(24):
        ask(f"What is rule {number % 4}?")


def test_short_duplicates_sent_once(played):
    what_if = played(faq).what_ifs["duplicates"]
    assert what_if["calls"] == 20
    assert_holds(what_if, played(faq, what_if))


@with_and_without_a_fix
def test_long_duplicates_sent_once(played, has_fix):
    what_if = played(faq, system=handbook(not has_fix)).what_ifs["duplicates"]
    assert_holds(what_if, played(faq, what_if, system=handbook(True)))


def test_short_answers_from_each_cheaper_model(played):
    run = played(classifier)
    what_if = run.what_ifs["model"]
    assert_holds(what_if, played(classifier, **arguments_of(what_if)))
    assert [name.split("-")[1] for name in what_if["savesUsdByModel"]] == ["haiku", "sonnet"]
    for model, saving in what_if["savesUsdByModel"].items():
        assert saving == pytest.approx(run.cost - played(classifier, model=model).cost, rel=0.01)


@with_and_without_a_fix
def test_a_cheaper_model_with_a_cached_prompt(played, has_fix):
    what_if = played(classifier, system=handbook(not has_fix), model=MODEL).what_ifs["model"]
    assert_holds(what_if, played(classifier, system=handbook(True), **arguments_of(what_if)))


def test_a_cheaper_model_that_cannot_cache_the_prompt(played, monkeypatch):
    monkeypatch.setattr(
        "otel_claude_agent.analysis.what_ifs.model.newest_model", {"haiku": "claude-haiku-4-5"}.get
    )
    job = {"system": [text(prose("rules", 1100), MARK)], "count": 20}
    what_if = played(classifier, model="claude-opus-4-8", **job).what_ifs.get("model")
    dear, cheap = (
        played(classifier, model=model, minimum=minimum, **job).cost
        for model, minimum in (("claude-opus-4-8", 1024), ("claude-haiku-4-5", 4096))
    )
    assert cheap > dear
    assert what_if is None


def ponderer(world, is_chat, **fields):
    history = []
    for number in range(8):
        history = [*history[: 99 * is_chat], {"role": "user", "content": f"Is {number} a valid order?"}]
        thoughts = [] if "thinking" in fields else [thinking(prose(number, 900))]
        history.append(world.ask(Reply(*thoughts, prose(number, 40)), history, **fields))


def test_short_answers_without_thinking(played):
    what_if = played(ponderer, False).what_ifs["thinking"]
    assert_holds(what_if, played(ponderer, False, **arguments_of(what_if)))


def test_a_chat_without_thinking_does_not_send_it_back_either(played):
    cached = {"system": handbook(True), "extra_body": MARK}
    what_if = played(ponderer, True, **cached).what_ifs["thinking"]
    assert_holds(what_if, played(ponderer, True, **cached, **arguments_of(what_if)))


def tool_loop(world, result_of, is_cached=True, turns=22, tools=TOOLS[:2], sessions=1):
    mark = MARK if is_cached else None
    setup = {"system": [text(prose("agent", 1200), mark)], "tools": tools, "extra_body": mark}
    for session in range(sessions):
        history = [{"role": "user", "content": f"Find out why order {session} is late."}]
        for turn in range(turns):
            call = tool_use(("search", "read")[turn % 2], {"page": turn})
            reply = Reply(call if turn < turns - 1 else prose("answer", 300))
            history.append(world.ask(reply, history, **setup))
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": result_of(turn)}
            history.append({"role": "user", "content": [result]})


def small_result(turn):
    return prose(turn, 60)


def long_pages(change=None):
    def result_of(turn):
        result = prose(turn, 6000 + 500 * turn if turn % 2 else 100)
        return variable_after(change, "result", result=result) if change else result

    return result_of


@with_and_without_a_fix
def test_large_results_cut_short(played, has_fix):
    what_if = played(tool_loop, long_pages(), not has_fix, turns=10).what_ifs["tool_result"]
    assert what_if["advice"].startswith("Cut the results of read to 2,000 tokens")
    assert_holds(what_if, played(tool_loop, long_pages(what_if), turns=10))


@with_and_without_a_fix
def test_unused_tools_left_out(played, has_fix):
    what_if = played(tool_loop, small_result, not has_fix, tools=TOOLS).what_ifs["unused_tools"]
    kept = arguments_of(what_if, tools=TOOLS)
    assert kept == {"tools": TOOLS[:2]}
    assert_holds(what_if, played(tool_loop, small_result, **kept))


def agent_before_and_after(played, **first_settings):
    """The what-if of a real agent that uses none of the CLI's tools, and its runs without it and with it."""

    def agent(world, **settings):
        world.api.script(*(Reply(agents.use_nap(turn / 1000)) for turn in range(20)), "Done.")
        agents.run_query(settings=agents.options(**settings))

    run = played(agent, **first_settings)
    assert list(run.what_ifs) == ["unused_tools"]
    assert run.json["coverage"]["complete"]
    what_if = run.what_ifs["unused_tools"]
    settings = eval(what_if["code"].replace("..., ", ""), {"ClaudeAgentOptions": dict})
    return what_if, run, played(agent, **first_settings | settings)


def test_the_unused_tools_of_a_real_agent_left_out(played):
    tools = ["Bash", "Read", "Edit", "ToolSearch"]
    what_if, _, changed = agent_before_and_after(played, tools=tools, system_prompt=prose("rules", 1500))
    assert_holds(what_if, changed)


def test_an_agent_that_loses_its_lists_of_skills_and_subagents_saves_a_little_more(played):
    """Those lists are in the first message, and no fingerprint tells them from the rest of it."""
    what_if, run, changed = agent_before_and_after(played)
    assert "saves more" in what_if["check"]
    assert what_if["savesUsd"] < run.cost - changed.cost < what_if["savesUsd"] * 1.1
    assert changed.what_ifs == {}


def picture(number, width, height, change=None):
    if change:
        scale = SimpleNamespace(scale=lambda image, factor: [round(side * factor) for side in image.size])
        names = {"PIL": SimpleNamespace(ImageOps=scale), "math": math}
        width, height = variable_after(change, "image", image=SimpleNamespace(size=(width, height)), **names)
    source = {"type": "base64", "media_type": "image/png", "data": f"{width}x{height}x{number}"}
    return {"type": "image", "source": source}


def receipts(world, sizes, change=None):
    for number, size in enumerate(sizes * 4):
        content = [picture(number, *size, change), text("What is the total?")]
        world.ask(prose(number, 20), [{"role": "user", "content": content}], system=prose("clerk", 150))


@pytest.mark.parametrize("sizes", [[(1000, 800)], [(4000, 3000)], [(900, 700), (4000, 3000), (300, 200)]])
def test_images_at_half_their_size_even_if_the_api_shrinks_them(played, sizes):
    what_if = played(receipts, sizes).what_ifs["images"]
    assert_holds(what_if, played(receipts, sizes, what_if))


@with_and_without_a_fix
def test_screenshots_in_tool_results_at_half_their_size(played, has_fix):
    def screenshots(change=None):
        return lambda turn: [picture(turn, 1280, 800, change)]

    run = played(tool_loop, screenshots(), not has_fix, turns=12)
    assert list(run.what_ifs) == ["images"]
    what_if = run.what_ifs["images"]
    assert_holds(what_if, played(tool_loop, screenshots(what_if), turns=12))


def test_a_long_run_is_priced_from_a_sample(played, monkeypatch):
    for module in (sampling, fixed_bill):
        monkeypatch.setattr(module, "SIMULATED_CALLS", 100)
    job = played(classifier, 200, system=handbook(False), model=MODEL).what_ifs["batch"]
    assert (job["extrapolated"], job["calls"]) == (True, 200)
    assert_holds(job, played(batched_classifier, 200, system=handbook(True), model=MODEL))
    loops = played(tool_loop, long_pages(), turns=6, sessions=25).what_ifs["tool_result"]
    assert loops["extrapolated"]
    assert_holds(loops, played(tool_loop, long_pages(loops), turns=6, sessions=25))


def healthy_chat(world):
    history = []
    for number in range(25):
        history.append({"role": "user", "content": f"And order {number}?"})
        history.append(world.ask("On its way.", history, system=handbook(True), extra_body=MARK))


def healthy_loop(world):
    tool_loop(world, lambda turn: prose(turn, 900))


@pytest.mark.parametrize("app", [healthy_chat, healthy_loop])
def test_a_healthy_app_gets_none(played, cli, app):
    run = played(app)
    assert (run.json["fixes"], run.what_ifs, run.json["nothingToFix"]) == ([], {}, True)
    assert "Nothing to fix" in cli("report", run.file).out
