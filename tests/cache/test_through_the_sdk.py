"""The real SDK against the scripted API: the diagnosis and the cost as they stand on the span."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply
from otel_claude_agent.testing.prompt_cache import PromptCache
from tests.support.conversations import HANDBOOK, MARK, MARK_1H, MODEL, prose, story, text, tool, turns

SYSTEM = [text(HANDBOOK, MARK)]


@pytest.fixture
def client(api, spans, request):
    api.responder = lambda _: "Done."
    # A key of its own, so that no earlier test on the same port counts as the same cache.
    with api.client() as client:
        yield client.with_options(api_key=f"dummy-{hash(request.node.nodeid)}")


@pytest.fixture(params=["create", "stream"])
def send(client, request):
    def send(messages, model=MODEL, **fields):
        if request.param == "create":
            return client.messages.create(model=model, max_tokens=100, messages=messages, **fields)
        with client.messages.stream(model=model, max_tokens=100, messages=messages, **fields) as stream:
            return stream.get_final_message()

    return send


def diagnosis(span):
    keys = (names.CACHE_OUTCOME, names.CACHE_CAUSE, names.CACHE_LOCATION, names.CACHE_OFFSET)
    return tuple(span.attributes[key] for key in keys if key in span.attributes)


def growing(count):
    return turns(*story(1, count), mark=MARK)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, ("hit",)),
        ({"model": "claude-opus-5"}, ("miss", "model_changed", "model")),
        ({"tools": [tool("a"), tool("c")]}, ("miss", "tools_changed", "tools[1]", len('{"description":"'))),
        (
            {"system": [text(f"{HANDBOOK} 12:00", MARK)]},
            ("miss", "system_changed", "system[0]", len(HANDBOOK)),
        ),
        ({"tool_choice": {"type": "any"}}, ("miss", "parameters_changed", "tool_choice")),
        ({"messages": growing(25)}, ("miss", "lookback_exceeded")),
    ],
)
def test_the_second_turn(send, spans, change, expected):
    first = {"messages": growing(3), "system": SYSTEM, "tools": [tool("a"), tool("c") | {"description": "#"}]}
    send(**first)
    send(**first | {"messages": growing(5)} | change)
    assert list(map(diagnosis, spans.chats)) == [("write",), expected]
    assert (spans.chats[1].attributes.get(names.CACHE_LOST, 0) > 0) == bool(change)


def test_a_list_edited_in_place(send, spans):
    messages = turns(*story(1, 5))
    send(messages, system=SYSTEM, extra_body=MARK)
    messages[2]["content"] = messages[2]["content"][:30] + "#" + messages[2]["content"][31:]
    send(messages, system=SYSTEM, extra_body=MARK)
    assert diagnosis(spans.chats[1]) == ("miss", "messages_changed", "messages[2].content[0]", 30)
    assert spans.chats[1].attributes[names.CACHE_LOST] == pytest.approx(500 * (3.75 - 0.30) / 1e6)
    assert messages[2]["content"][20:40] not in spans.chats[1].to_json()


def test_the_sdk_s_own_blocks_in_the_history(send, spans):
    messages = []
    for turn in range(3):
        messages.append({"role": "user", "content": prose(turn, 300)})
        messages.append(
            {"role": "assistant", "content": send(messages, system=SYSTEM, extra_body=MARK).content}
        )
    assert list(map(diagnosis, spans.chats)) == [("write",), ("hit",), ("hit",)]


@pytest.mark.parametrize(("mark", "expected"), [(MARK, ("miss", "expired")), (MARK_1H, ("hit",))])
def test_ten_minutes_later(api, send, spans, mark, expected):
    send(turns("Hi"), system=[text(HANDBOOK, mark)])
    api.advance(600)
    send(turns("Hi"), system=[text(HANDBOOK, mark)])
    assert diagnosis(spans.chats[1]) == expected


def test_an_entry_that_vanished(api, send, spans):
    send(turns("Hi"), system=SYSTEM)
    api.cache = PromptCache(1024)
    send(turns("Hi"), system=SYSTEM)
    assert diagnosis(spans.chats[1]) == ("miss", "unknown")


def test_concurrent_write(api, client, spans):
    both_have_arrived = threading.Barrier(2, timeout=30)

    def respond(_):
        both_have_arrived.wait()
        return Reply("Done.", delay=0.5)

    def ask(question):
        client.messages.create(model=MODEL, max_tokens=100, messages=turns(question), system=SYSTEM)

    api.responder = respond
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(ask, "ab"))
    assert sorted(map(diagnosis, spans.chats)) == [("miss", "concurrent_write"), ("write",)]


def test_too_short(send, spans):
    send(turns("Hi"), system=[text(prose(1, 200), MARK)])
    assert diagnosis(spans.chats[0]) == ("uncached", "too_short")


def test_no_breakpoint(send, spans):
    for question in "ab":
        send(turns(question), system=HANDBOOK)
    assert list(map(diagnosis, spans.chats)) == [("uncached",), ("uncached", "no_breakpoint")]


def test_costs_match_the_price_list(send, spans):
    for _ in range(2):
        send(turns(prose(1, 100)), system=[text(HANDBOOK, MARK_1H)])
    costs = [span.attributes[names.COST] * 1e6 for span in spans.chats]
    assert costs == pytest.approx([3000 * 6 + 100 * 3 + 2 * 15, 3000 * 0.3 + 100 * 3 + 2 * 15])


@pytest.mark.parametrize("seed", range(3))
def test_no_false_alarm_on_growing_interleaved_conversations(send, spans, seed):
    chance = random.Random(seed)
    conversations = [[] for _ in range(6)]
    for step in range(30):
        user = chance.randrange(len(conversations))
        messages = conversations[user]
        for message in messages[-2:-1]:
            message["content"] = message["content"][0]["text"]
        messages.append(
            {"role": "user", "content": [text(prose((seed, step), chance.choice([5, 400])), MARK)]}
        )
        reply = send(messages, system=[text(prose(user % 2, 1500), MARK)], tools=[tool("shared", 2000)])
        messages.append({"role": "assistant", "content": reply.content})
    assert sorted(map(diagnosis, spans.chats)) == [("hit",)] * 28 + [("write",)] * 2


def test_no_false_alarm_on_the_tool_runner_s_turns(api, client, spans):
    @anthropic.beta_tool
    def read() -> str:
        """Read the next page."""
        return prose(len(api.requests), 400)

    api.script(*(Reply({"type": "tool_use", "id": f"t{n}", "name": "read", "input": {}}) for n in range(3)))
    runner = client.beta.messages.tool_runner(
        model=MODEL, max_tokens=100, system=SYSTEM, tools=[read], messages=turns("Go"), extra_body=MARK
    )
    runner.until_done()
    assert [span.attributes.get(names.CACHE_CAUSE) for span in spans.chats] == [None] * 4
