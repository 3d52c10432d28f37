"""A replay bills a change rightly or says that it cannot judge it, and it says the same every time."""

import base64
import time
from unittest import mock

import httpx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from otel_claude_agent.analysis.comparison import Change
from otel_claude_agent.testing import Reply, tool_use
from tests.support.replayed_apps import HANDBOOK, MARKER, MODEL, TOOLS

LIMIT = 10
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
client = httpx.Client()


def ask(api, content, **fields):
    messages = fields.pop("messages", None) or [{"role": "user", "content": content}]
    body = {"model": MODEL, "max_tokens": 200, "messages": messages, **fields}
    return client.post(f"{api.url}/v1/messages", json=body).json()


def text(words, marker=None):
    return {"type": "text", "text": words, **({"cache_control": marker} if marker else {})}


def file(kind, size, fill=b"x"):
    media_type = "application/pdf" if kind == "document" else "image/png"
    data = base64.b64encode(fill * size).decode()
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


def blind_spots(played):
    return " ".join(gap.what for gap in played.outcome.gaps)


@pytest.mark.parametrize(
    ("reply", "change", "named"),
    [
        ("ok", {"thinking": {"type": "adaptive"}}, "the change to thinking (call 1)"),
        ("ok", {"output_config": {"effort": "max"}}, "the change to output_config"),
        ("ok", {"model": "claude-haiku-4-5"}, "the change to model"),
        ("ok", {"a_setting_of_next_year": 1}, "the change to a_setting_of_next_year"),
        ("ok", {"tools": TOOLS}, "tools in a call that had none"),
        ("ok", {"tools": [WEB_SEARCH]}, "tool of the API's own"),
        (Reply("cut", stop_reason="max_tokens"), {"max_tokens": 9000}, "the change to max_tokens"),
        ("long " * 80, {"max_tokens": 5}, "the change to max_tokens"),
        ("one END two", {"stop_sequences": ["END"]}, "the change to stop_sequences"),
        (
            Reply({**tool_use("web_search"), "type": "server_tool_use"}, "Found."),
            {"system": "Be brief."},
            "the server reads more than once",
        ),
        ("ok", {"max_tokens": 9000, "temperature": 0, "stop_sequences": ["END"]}, None),
    ],
)
def test_a_change_with_an_unknown_effect_is_named(api, deck, reply, change, named):
    api.script(reply)
    deck.record(lambda: ask(api, "Hi"))
    replayed = deck.replay(lambda: ask(api, "Hi", **change))
    assert named in blind_spots(replayed) if named else not replayed.outcome.gaps
    assert ("a replay cannot know" in replayed.said) == bool(named)


def in_a_result(block):
    return {"type": "tool_result", "tool_use_id": "t", "content": [block]}


@pytest.mark.parametrize("kind", ["document", "image"])
@pytest.mark.parametrize("wrap", [lambda block: block, in_a_result])
def test_a_file_that_grows_cannot_be_judged_and_one_made_again_can(api, deck, kind, wrap):
    api.script("ok")
    recorded = deck.record(lambda: ask(api, [wrap(file(kind, 30_000))]))
    grown = deck.replay(lambda: ask(api, [wrap(file(kind, 30_360))]))
    assert f"a new or changed {kind}" in blind_spots(grown)
    made_again = deck.replay(lambda: ask(api, [wrap(file(kind, 30_240, b"y"))]))
    assert not made_again.outcome.gaps
    assert made_again.cost == pytest.approx(recorded.cost, rel=0.02)


def test_text_that_grows_behind_a_mask_cannot_be_judged(api, deck):
    def app(size):
        return lambda: ask(api, "See data:image/png;base64," + "QUJD" * size)["content"]

    api.script("ok")
    recorded = deck.record(app(1000))
    assert deck.replay(app(1000)).is_like(recorded)
    assert "what the tape masks" in blind_spots(deck.replay(app(9000)))


STAMPED = {
    "system": lambda words, turn: {"system": [text(words, MARKER)], "content": f"Order {'x' * turn}"},
    "tool": lambda words, turn: {
        "tools": [{**TOOLS[0], "description": words, "cache_control": MARKER}],
        "content": f"Order {'x' * turn}",
    },
    "shared start of a message": lambda words, turn: {
        "content": [text(words, MARKER), text("x" * turn + "?")]
    },
}


def stamped_app(api, place, stamp, pause=0, turns=3):
    def app():
        for turn in range(turns):
            ask(api, **STAMPED[place](f"{stamp(turn)} {HANDBOOK}", turn))
            api.advance(pause)

    api.responder = lambda request: "ok"
    return app


@pytest.mark.parametrize(
    ("place", "recorded_stamp", "form"),
    [
        ("system", "2026-05-01 09:00:00", "%F %T"),
        ("tool", "2026-05-01", "%F %T"),
        ("shared start of a message", "2026-05-01 09:00:00", "%F %T"),
        ("shared start of a message", "", "%Mm%Ss"),
    ],
)
def test_a_stamp_that_now_moves_is_billed_wherever_it_stands(api, deck, place, recorded_stamp, form):
    deck.record(stamped_app(api, place, lambda turn: recorded_stamp, pause=5))
    replayed = deck.replay(stamped_app(api, place, lambda turn: time.strftime(form)))
    live = deck.live(stamped_app(api, place, lambda turn: f"2026-05-01 09:00:0{turn}"))
    assert replayed.cost == pytest.approx(live.cost, rel=0.02)


def test_a_stamp_that_is_still_taken_once_is_no_change(api, deck):
    recorded = deck.record(stamped_app(api, "system", lambda turn: "2026-05-01 09:00:00", pause=5))

    def app():
        now = time.strftime("%F %T")
        stamped_app(api, "system", lambda turn: now)()

    assert deck.replay(app).is_like(recorded)


def test_calls_that_shared_a_second_on_the_tape_share_it_however_slow_the_replay(api, deck):
    def slow_stamp(turn):
        time.sleep(0.6 * bool(turn))
        return time.strftime("%F %T")

    recorded = deck.record(stamped_app(api, "system", lambda turn: "2026-05-01 09:00:00"))
    deck.set_times(0, 300, 600)
    assert deck.replay(stamped_app(api, "system", slow_stamp)).is_like(recorded)


@pytest.mark.parametrize("form", ["Call {turn}%S.\n", "%S items, in call {turn} of many more than 7.\n"])
def test_a_counter_delays_no_answer(api, deck, form):
    deck.record(stamped_app(api, "system", lambda turn: "Call.\n", pause=5))
    with mock.patch("otel_claude_agent.replay.player.time") as clock:
        deck.replay(stamped_app(api, "system", lambda turn: time.strftime(form.format(turn=turn))))
    assert not clock.sleep.called


@pytest.mark.parametrize(("calls_before", "is_delayed"), [(9, True), (10, False)])
def test_a_number_that_never_told_the_time_is_a_counter_when_it_does(api, deck, calls_before, is_delayed):
    def number(turn):
        return f"Call {turn if turn < calls_before else '0941'}.\n"

    deck.record(stamped_app(api, "system", lambda turn: "Call.\n", pause=5, turns=12))
    with (
        mock.patch("otel_claude_agent.replay.timestamps._now", return_value=9 * 60 + 41.5),
        mock.patch("otel_claude_agent.replay.player.time") as clock,
    ):
        deck.replay(stamped_app(api, "system", number, turns=12))
    assert clock.sleep.called == is_delayed


def test_a_new_stamp_in_minutes_cannot_be_judged(api, deck):
    recorded = deck.record(stamped_app(api, "system", lambda turn: "2026-05-01"))
    assert "new time in minutes" in blind_spots(deck.replay(stamped_app(api, "system", lambda turn: "9:41")))
    assert deck.replay(stamped_app(api, "system", lambda turn: "2026-06-02")).is_like(recorded)


def test_where_the_cache_did_not_work_a_change_gets_none_either(api, deck):
    def app(size):
        return lambda: [ask(api, "Hi", system=[text(HANDBOOK * size, MARKER)]) for _ in range(4)]

    api.responder, api.cache.minimum_tokens = lambda request: "ok", 10**9
    deck.record(app(1))
    assert deck.replay(app(2)).cost == pytest.approx(deck.live(app(2)).cost, rel=0.02)


def test_an_entry_that_was_evicted_is_missed_by_a_change_too(api, deck):
    def app(size):
        def run():
            for _ in range(4):
                ask(api, "Hi", system=[text(HANDBOOK * size, MARKER)])
                api.cache._entries.clear()

        return run

    api.responder = lambda request: "ok"
    deck.record(app(1))
    assert deck.replay(app(2)).cost == pytest.approx(deck.live(app(2)).cost, rel=0.02)


def test_an_unchanged_call_gets_its_own_answer_after_another_took_it(api, deck):
    def app(*questions):
        return lambda: [ask(api, question)["content"][0]["text"] for question in questions]

    api.responder = lambda request: request.body["messages"][0]["content"].upper()
    own = ("Do you sell red kettles?", "Goodbye")
    recorded = deck.record(app("Hello", *own))
    changed = deck.replay(app("Do you sell blue kettles?", *own))
    assert (changed.result[1:], changed.outcome.has_failed) == (recorded.result[1:], False)
    assert "given another's answer (call 2)" in blind_spots(changed)
    added = deck.replay(app("Do you sell blue kettles?", "Hello", *own))
    assert (added.result[1:], added.outcome.has_failed) == (recorded.result, True)
    assert "could not answer" in blind_spots(added)


def test_a_replay_with_no_call_cannot_be_judged(api, deck):
    api.script("ok")
    deck.record(lambda: ask(api, "Hi"))
    assert "the replay made none" in blind_spots(deck.replay(lambda: None))


def passing_on(api, result):
    """Returns the arguments of the second tool call, which follows a first with this result."""
    messages = [{"role": "user", "content": "Save a draft, then pin it."}]
    first = ask(api, None, messages=messages)["content"]
    answer = {"type": "tool_result", "tool_use_id": first[0]["id"], "content": result}
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": [answer]}]
    return ask(api, None, messages=messages)["content"][0]["input"]


@pytest.mark.parametrize(
    ("before", "after", "recorded", "replayed"),
    [
        ("n_4f", "n_9c", {"note": "n_4f"}, {"note": "n_9c"}),
        ("Saved brave-otter.", "Saved calm-heron.", {"run": "pin brave-otter"}, {"run": "pin calm-heron"}),
        ('{"id": 7}', '{"new": true, "id": 12}', {"note_id": 7, "page": 7}, {"note_id": 12, "page": 7}),
        ('["a+b/c=", "k1"]', '["zz/y/+=", "k2"]', {"ids": ["a+b/c=", "k1"]}, {"ids": ["zz/y/+=", "k2"]}),
        ("At https://a.test/n/Xy12", "At https://a.test/n/Qr77", {"note": "Xy12"}, {"note": "Qr77"}),
        ("took 100", "took 250", {"limit": 100}, {"limit": 100}),
        ("first second", "second first", {"note": "first"}, {"note": "first"}),
        ("It is a draft", "It is a letter", {"kind": "draft"}, {"kind": "draft"}),
    ],
)
def test_a_tools_new_id_reaches_the_next_tool_and_nothing_else_moves(
    api, deck, before, after, recorded, replayed
):
    api.script(Reply(tool_use("save")), Reply(tool_use("pin", recorded)))
    deck.record(lambda: passing_on(api, before))
    assert deck.replay(lambda: passing_on(api, after)).result == replayed


APP_OPTIONS = {
    "model": [MODEL, "claude-haiku-4-5", "claude-opus-4-8"],
    "thinking": [None, {"type": "adaptive"}],
    "output_config": [None, {"effort": "max"}],
    "max_tokens": [40, 4000],
    "tools": [TOOLS, [*TOOLS, {**TOOLS[0], "name": "more", "description": "Do more. " * 900}]],
    "cache_control": [MARKER, None, {**MARKER, "ttl": "1h"}],
    "marks_system": [True, False],
    "rules": [9000, 1500, 10_000, 30_000],
    "stamp": ["", "2026-05-01 09:00:00.5", "2026-05-01 09:00:{call:02}.5", "request {call}"],
    "stamp_in": ["system", "question"],
    "rows": [30, 36, 2, 300],
    "attachment": [None, ("document", 3000), ("document", 60_000), ("image", 9000)],
    "customers": [2, 1, 3],
    "keep": [0, 2],
}
apps = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in APP_OPTIONS.items()})
changes = st.lists(
    st.sampled_from([(name, value) for name, values in APP_OPTIONS.items() for value in values]),
    min_size=1,
    max_size=3,
)


def shop_model(request):
    """Its output depends on all the settings that a real model's does."""
    body = request.body
    wanted = 100 * (1 + 9 * ("thinking" in body)) * (1 + 2 * ("output_config" in body))
    wanted *= 8 if "haiku" in body["model"] else 1
    stop_reason = "max_tokens" if wanted > body["max_tokens"] else None
    usage = {"output_tokens": min(wanted, body["max_tokens"])}
    return Reply(tool_use("look_up"), stop_reason=stop_reason, usage=usage)


def shop(api, options, pause):
    names = ("model", "thinking", "output_config", "max_tokens", "tools", "cache_control")
    fields = {name: options[name] for name in names if options[name]}
    marker = (options["cache_control"] or MARKER) if options["marks_system"] else None
    attachments = [file(*options["attachment"])] if options["attachment"] else []
    for customer in range(options["customers"]):
        history = []
        for turn in range(3):
            stamp = {options["stamp_in"]: options["stamp"].format(call=3 * customer + turn)}
            system = [text(stamp.get("system", "") + (HANDBOOK * 3)[: options["rules"]], marker)]
            question = text(f"{stamp.get('question', '')} I am {'ABC'[customer]}. Where is my order?")
            opening = {"role": "user", "content": [*attachments, question]}
            reply = ask(api, None, messages=[opening, *history[-options["keep"] :]], system=system, **fields)
            if "content" not in reply:
                return
            rows = "A kettle is on its way.\n" * options["rows"]
            result = {"type": "tool_result", "tool_use_id": reply["content"][0]["id"], "content": rows}
            history += [
                {"role": "assistant", "content": reply["content"]},
                {"role": "user", "content": [result]},
            ]
            api.advance(pause)


def test_new_text_is_sized_rightly_where_the_tape_has_measured_little_text(api, deck):
    usual = {name: values[0] for name, values in APP_OPTIONS.items()}
    before = {**usual, "attachment": ("document", 60_000), "rows": 2, "customers": 1, "keep": 2}
    after = {**before, "rows": 300}
    api.responder = shop_model
    recorded = deck.record(lambda: shop(api, before, 0))
    replayed, live = deck.replay(lambda: shop(api, after, 0)), deck.live(lambda: shop(api, after, 0))
    assert replayed.cost - recorded.cost == pytest.approx(live.cost - recorded.cost, rel=0.08)


@settings(max_examples=40, phases=[Phase.generate])
@given(apps, changes, st.sampled_from([0, 400]))
def test_no_change_passes_the_gate_that_the_api_bills_over_the_limit(api, deck, before, change, pause):
    after = {**before, **dict(change)}
    api.responder = shop_model
    api.advance(7200)
    recorded = deck.record(lambda: shop(api, before, pause))
    with deck.no_waiting():
        replayed = deck.replay(lambda: shop(api, after, 0))
    live = deck.live(lambda: shop(api, after, pause))
    if not replayed.outcome.gaps:
        passes = not Change(recorded.cost, replayed.cost).may_exceed(LIMIT)
        assert not (passes and Change(recorded.cost, live.cost).exceeds(LIMIT))
        # No counter tells how the tokens divide between a file and the text beside it.
        assert replayed.cost > live.cost * 0.95 or before["attachment"]
    if after == before:
        assert replayed.is_like(recorded)
