"""The tape's file: what it holds, what it leaves out, and how a bad one is refused."""

import contextlib
import json
from pathlib import Path

import anthropic
import httpx
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.core.errors import InputError
from otel_claude_agent.replay import tape
from otel_claude_agent.replay.player import Player
from otel_claude_agent.replay.recording import Recording
from otel_claude_agent.replay.tape import read_tape, write_tape
from otel_claude_agent.testing import Reply, tool_use
from tests.support.replayed_apps import MARKER, MODEL

VERSION_1 = Path(__file__).with_name("version-1.tape")
LINES = VERSION_1.read_text().splitlines(keepends=True)
client = httpx.Client()


def as_data(recordings):
    return msgspec.to_builtins(recordings)


def test_a_tape_of_version_1_replays(api, deck):
    def app():
        request = {"model": MODEL, "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
        request["system"] = [{"type": "text", "text": "Be kind.\nBe brief.", "cache_control": MARKER}]
        first = api.client().messages.create(**request)
        request["messages"] += [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": "Bye"},
        ]
        return first.content[0].text, api.client().messages.create(**request).content[0].text

    deck.tape = VERSION_1
    replayed = deck.replay(app)
    assert (replayed.result, replayed.outcome.lines[1:]) == (("Hello", "Farewell"), [])
    assert replayed.cost == pytest.approx((30 * 3 + 5 * 15) / 1e6)


def test_a_tape_that_an_earlier_release_recorded_opens_whole(api, deck):
    def app():
        client = api.client()
        system = [{"type": "text", "text": "Be kind.\nBe brief.", "cache_control": {**MARKER, "ttl": "1h"}}]
        tools = [{"name": "look_up", "input_schema": {"type": "object"}}]
        request = {"model": MODEL, "max_tokens": 99, "tools": tools, "system": system}
        messages = [{"role": "user", "content": "Where is order 7?"}]
        first = client.messages.create(messages=messages, **request)
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "packed"}
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        with client.messages.stream(messages=messages, **request) as stream:
            last = stream.get_final_text()
        with pytest.raises(anthropic.BadRequestError, match="Too long"):
            client.messages.create(messages=[{"role": "user", "content": "And 8?"}], **request)
        return first.content[0].thinking, first.content[1].input, last

    deck.tape = VERSION_1.with_name("version-1-recorded.tape")
    replayed = deck.replay(app)
    assert replayed.result == ("Look it up.", {"order": 7}, "It ships today.")
    assert replayed.said == f"replayed 3 of 3 calls from {deck.tape}. The usage is as recorded"
    assert replayed.cost == pytest.approx((66 * 3 + 19 * 6 + 19 * 0.3 + 42 * 15) / 1e6)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        str.rstrip,
    ],
)
def test_a_tape_as_an_editor_or_git_saves_it(tmp_path, resave):
    (path := tmp_path / "app.tape").write_bytes(resave("".join(LINES)).encode())
    assert as_data(read_tape(path)) == as_data(read_tape(VERSION_1))
    assert tape.is_tape(path)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "is not a tape: it is empty"),
        (['{"resourceSpans":[]}\n'], "its first line is not a tape's"),
        (["\udcff\udcfe{"], "it is not UTF-8 text"),
        ([LINES[0].replace("1", "7")], "has version 7, and this reads version 1. Upgrade"),
        (LINES[:-1], "it ends too soon"),
        ([*LINES[:-2], LINES[-2][:40]], f"damaged at line {len(LINES) - 1}"),
        ([*LINES[:-2], LINES[-1]], "after 2 calls, and has 1 so far"),
        (LINES * 2, "it should end here"),
        ([LINES[0], *LINES[2:]], "'hello' is missing"),
        ([*LINES[:2], "<<<<<<< HEAD\n", *LINES[2:]], "line 3: it has a merge conflict"),
        ([LINES[0], "[" * 100_000], "nested too deeply"),
        ([line.replace('"started_ms":0', '"started_ms":"0"') for line in LINES], "started_ms"),
        ([line.replace('"input_tokens":10', '"input_tokens":"ten"') for line in LINES], "input_tokens"),
        ([line.replace('"id":"msg_2"', '"id":[[]]') for line in LINES], r"line 13: .*answer\.id"),
        ([line.replace("[529]", "[5]") for line in LINES], "retries"),
    ],
)
def test_a_bad_tape_is_refused_with_its_cause(tmp_path, lines, cause):
    (path := tmp_path / "app.tape").write_bytes("".join(lines).encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=cause):
        read_tape(path)


def test_a_tape_that_is_too_large(monkeypatch):
    monkeypatch.setattr(tape, "MAX_TAPE_BYTES", 100)
    with pytest.raises(InputError, match="is larger than"):
        read_tape(VERSION_1)


values = st.recursive(
    st.none() | st.integers(-5, 5) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@settings(max_examples=100)
@given(st.data(), values)
def test_any_damage_is_refused_or_harmless(tmp_path, data, value):
    rows = [json.loads(line) for line in LINES]
    holder, key = data.draw(st.sampled_from(places(rows)))
    holder[key] = value
    (path := tmp_path / "app.tape").write_text("\n".join(map(json.dumps, rows)))
    try:
        player = Player(path)
    except InputError as error:
        message = str(error)
    else:
        first = {
            "model": MODEL,
            "max_tokens": 9,
            "stream": True,
            "messages": [{"role": "user", "content": "Yo"}],
        }
        second = {**first, "messages": [*first["messages"], {"role": "assistant", "content": "Hello"}]}
        with contextlib.closing(player):
            for body in (first, first, second):
                assert "internal error" not in client.post(f"{player.url}/v1/messages", json=body).text
            assert player.outcome().lines
        return
    assert str(path) in message


texts = st.text(st.sampled_from('a \n\r"\\é\u2028\x85😀'), max_size=6)
blocks = st.fixed_dictionaries(
    {"type": st.just("text"), "text": texts}, optional={"cache_control": st.just(MARKER)}
)
messages = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": st.lists(blocks, max_size=2)}
)
requests = st.fixed_dictionaries(
    {"messages": st.lists(messages, max_size=3)}, optional={"system": st.lists(blocks, max_size=2)}
)


@settings(max_examples=60)
@given(st.lists(st.tuples(requests, texts), max_size=3))
def test_what_is_written_is_read(tmp_path, calls):
    recordings = [
        Recording(
            started_ms=0,
            answered_ms=0,
            ended_ms=0,
            request=request,
            answer={"content": [{"type": "text", "text": text}]},
        )
        for request, text in calls
    ]
    write_tape(tmp_path / "app.tape", recordings)
    assert as_data(read_tape(tmp_path / "app.tape")) == as_data(recordings)


def test_a_write_that_fails_halfway_leaves_the_earlier_tape(tmp_path):
    write_tape(path := tmp_path / "app.tape", recordings := read_tape(VERSION_1))
    unwritable = Recording(started_ms=0, answered_ms=0, ended_ms=0, request={"model": object()})
    with pytest.raises(TypeError):
        write_tape(path, [recordings[1], unwritable])
    assert (as_data(read_tape(path)), list(tmp_path.iterdir())) == (as_data(recordings), [path])


def test_it_holds_no_secret_and_secrets_are_no_change(api, deck):
    def app(key):
        client = anthropic.Anthropic(
            base_url=api.url, api_key="the-key-itself", default_headers={"x-mine": "h-val"}
        )
        reply = client.beta.messages.create(
            model=MODEL,
            max_tokens=9,
            metadata={"user_id": "someone"},
            mcp_servers=[{"type": "url", "name": "m", "url": api.url, "authorization_token": key}],
            messages=[{"role": "user", "content": f"Use sk-ant-{key * 3}, and password={key}"}],
        )
        return reply.content[0].input

    api.script(Reply(tool_use("log_in", {"user": "ann", "password": "hunter22", "note": "the-key-itself"})))
    recorded = deck.record(lambda: app("hunter22"))
    assert "1 answer held a secret" in recorded.said
    text = deck.tape.read_text()
    assert [word for word in ("hunter22", "the-key-itself", "h-val", "someone") if word in text] == []
    replayed = deck.replay(lambda: app("another-one"))
    assert replayed.result == {"user": "ann", "password": "***", "note": "***"}
    assert (replayed.cost, replayed.outcome.lines[1:]) == (recorded.cost, [])


def test_a_request_that_is_nested_too_deeply_is_named(api, deck):
    def app(depth):
        deep = json.loads('{"a":' * depth + "1" + "}" * depth)
        body = {
            "model": MODEL,
            "max_tokens": 9,
            "messages": [],
            "tools": [{"name": "t", "input_schema": deep}],
        }
        return httpx.post(f"{api.url}/v1/messages", json=body).status_code

    api.responder = lambda request: "Hi"
    recorded = deck.record(lambda: (app(100), app(600)))
    assert "left off the tape: 1 call" in recorded.said
    replayed = deck.replay(lambda: (app(600), app(100)))
    assert replayed.result == (412, 200)
    assert "nested too deeply" in replayed.said
    earlier = deck.tape.read_text()
    again = deck.record(lambda: (app(50), app(600)))
    assert (again.outcome.has_failed, deck.tape.read_text()) == (True, earlier)
