"""An unchanged app costs what was recorded, and a changed one what the scripted API would bill."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import anthropic
import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, capture_spans
from tests.support.replayed_apps import HANDBOOK, MARKER, MODEL, TOOLS, clerk, tool_loop

CHANGES = {
    "timestamp": (
        {"system": lambda turn: f"It is {datetime.now()}.\n{HANDBOOK}"},
        "calls 1-5 first differ at system[0]",
    ),
    "no caching": ({"marker": None}, 'at cache_control: was {"type": "ephemeral"}, is null'),
    "an hour": ({"marker": {**MARKER, "ttl": "1h"}}, '"ttl": "1h"}'),
    "no marker": ({"system_marker": None}, "at system[0]: its cache_control was 5m, is none"),
    "larger results": ({"rows": 120}, "calls 2-5 first differ at messages[2].content["),
    "smaller results": ({"rows": 3}, "calls 2-5 first differ at messages[2].content["),
    "longer system": ({"system": lambda turn: HANDBOOK * 3}, "at system[0]"),
    "short system": ({"system": lambda turn: "Be brief."}, 'is "Be brief."'),
    "question": (
        {"question": "Is any of my orders late?"},
        "calls 1-5 first differ at messages[0].content[0]",
    ),
    "new tool": ({"tools": [*TOOLS, {**TOOLS[0], "name": "b", "description": HANDBOOK}]}, "tools[1]: is new"),
    "model": ({"model": "claude-opus-4-8"}, f'at model: was "{MODEL}", is "claude-opus-4-8"'),
    "short history": ({"keep": 2}, "calls 3-5 first differ at messages[1]"),
    "late change": (
        {"system": lambda turn: HANDBOOK + "!" * (turn == 1)},
        "call 2 first differs at system[0]",
    ),
}


@pytest.mark.parametrize(("change", "named"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_billed_as_it_would_be_and_is_named(api, deck, change, named):
    api.responder = clerk
    recorded = deck.record(lambda: tool_loop(api.url))
    replayed = deck.replay(lambda: tool_loop(api.url, **change))
    live = deck.live(lambda: tool_loop(api.url, **change))
    assert replayed.result == recorded.result
    assert replayed.cost == pytest.approx(live.cost, rel=0.05)
    assert named in replayed.said
    assert not replayed.outcome.has_failed


def test_another_folder_day_home_and_order_of_tools_change_nothing(api, deck):
    def app(day, order):
        place = (
            f"Today is {day}. You are in {os.getcwd()}, and the notes are in {os.environ['HOME']}/notes.\n"
        )
        return lambda: tool_loop(api.url, system=lambda turn: place + HANDBOOK, order=order)

    api.responder = clerk
    recorded = deck.record(lambda: app("Friday, May 1, 2026", list)())
    assert deck.replay(lambda: app("Wednesday, September 30, 2026", lambda it: it[::-1])()).is_like(recorded)
    assert str(deck.tape.parent) not in deck.tape.read_text()


def test_a_time_that_now_moves_is_a_change_and_one_that_always_did_is_none(api, deck):
    def app(step, clock="10:00", fraction=".5"):
        return lambda: tool_loop(
            api.url, system=lambda turn: f"It is {clock}:{10 + turn * step}{fraction}.\n{HANDBOOK}"
        )

    api.responder = clerk
    deck.record(app(0))
    replayed = deck.replay(app(1))
    assert "at system[0]: now varies from call to call" in replayed.said
    assert replayed.cost == pytest.approx(deck.live(app(1)).cost, rel=0.05)
    recorded = deck.record(app(0, "10", ""))
    assert deck.replay(app(1, "10", "")).is_like(recorded), "The minute turned."
    recorded = deck.record(app(2))
    assert deck.replay(app(3)).is_like(recorded)


def test_entries_expire_on_the_tapes_clock(api, deck):
    api.responder = clerk
    slow = {"pause": lambda: api.advance(600)}
    recorded = deck.record(lambda: tool_loop(api.url, **slow))
    replayed = deck.replay(lambda: tool_loop(api.url))
    assert replayed.is_like(recorded)
    assert (
        replayed.trace.format("spans").count('"expired"')
        == recorded.trace.format("spans").count('"expired"')
        > 0
    )
    for change in ({"rows": 60}, {"marker": {**MARKER, "ttl": "1h"}}):
        live = deck.live(lambda: tool_loop(api.url, **change, **slow))  # noqa: B023
        assert deck.replay(lambda: tool_loop(api.url, **change)).cost == pytest.approx(live.cost, rel=0.05)  # noqa: B023


def test_a_cache_that_was_warm_when_it_was_recorded_is_warm_again(api, deck):
    api.responder = clerk
    tool_loop(api.url, question="Warm it up.")
    recorded = deck.record(lambda: tool_loop(api.url))
    replayed = deck.replay(lambda: tool_loop(api.url, question="Are our orders late?"))
    assert replayed.cost == pytest.approx(recorded.cost, rel=0.01)


def test_only_usage_that_was_worked_out_is_marked(api, deck):
    def app():
        with capture_spans() as spans:
            tool_loop(api.url, system=lambda turn: HANDBOOK + "!" * (turn == 2))
        return [span.attributes.get(names.USAGE_SIMULATED, False) for span in spans.chats]

    api.responder = clerk
    deck.record(lambda: tool_loop(api.url))
    # The fourth is as it was, but no longer reads what the third wrote.
    assert deck.replay(app).result == [False, False, True, True, False]


def test_calls_from_threads_are_billed_the_same_in_any_order(api, deck):
    client = anthropic.Anthropic(base_url=api.url)

    def app(system, order):
        def ask(number):
            blocks = [{"type": "text", "text": system, "cache_control": MARKER}]
            messages = [{"role": "user", "content": f"Where is order {number}?"}]
            return (
                client.messages.create(model=MODEL, max_tokens=9, system=blocks, messages=messages)
                .content[0]
                .text
            )

        with ThreadPoolExecutor(8 if order else 2) as pool:
            return sorted(zip(numbers := order or range(8), pool.map(ask, numbers), strict=True))

    def in_pairs(request):
        pair.wait(30)
        return Reply(request.body["messages"][0]["content"].upper(), delay=0.3)

    api.responder, pair = in_pairs, threading.Barrier(2)
    recorded = deck.record(lambda: app(HANDBOOK, None))
    assert deck.replay(lambda: app(HANDBOOK, range(7, -1, -1))).is_like(recorded)
    orders = (range(8), range(7, -1, -1), (3, 6, 0, 5, 2, 7, 1, 4))
    changed = [deck.replay(lambda order=order: app(HANDBOOK * 2, order)) for order in orders]
    assert all(each.result == recorded.result for each in changed)
    assert len({each.cost for each in changed}) == 1
    assert changed[0].cost == pytest.approx(deck.live(lambda: app(HANDBOOK * 2, None)).cost, rel=0.05)


def test_a_stamp_in_whole_seconds_follows_the_tapes_clock_only_if_it_moves(api, deck):
    def app(stamp, **options):
        return lambda: tool_loop(api.url, system=lambda turn: f"It is {stamp(turn)}.\n{HANDBOOK}", **options)

    api.responder = clerk
    deck.record(lambda: tool_loop(api.url, pause=lambda: api.advance(5)))
    moving = deck.live(app(lambda turn: f"10:00:{10 + 5 * turn}")).cost
    assert deck.replay(app(lambda turn: time.strftime("%X"))).cost == pytest.approx(moving, rel=0.05)
    now = time.strftime("%X")
    at_start = app(lambda turn: now)
    assert deck.replay(at_start).cost == pytest.approx(deck.live(at_start).cost, rel=0.05)


def test_a_thread_that_the_server_holds_is_billed_whole(api, deck):
    def app(system):
        def run():
            client, request = api.client(), {"model": MODEL, "max_tokens": 9}
            thread, opening = (
                {"type": "create"},
                {"system": [{"type": "text", "text": system, "cache_control": MARKER}]},
            )
            for text in "abc":
                messages = [{"role": "user", "content": text}]
                reply = client.messages.create(
                    messages=messages, extra_body={"thread": thread}, **request, **opening
                )
                thread, opening = {"type": "continue", "previous_message_id": reply.id}, {}

        return run

    api.responder = lambda request: "Fine."
    recorded = deck.record(app(HANDBOOK))
    assert deck.replay(app(HANDBOOK)).is_like(recorded)
    replayed = deck.replay(app(HANDBOOK * 4))
    assert "The usage of 3 is simulated" in replayed.said
    assert replayed.cost == pytest.approx(deck.live(app(HANDBOOK * 4)).cost, rel=0.05)
