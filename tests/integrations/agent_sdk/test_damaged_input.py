"""Frames of the real CLI, replayed with damage, and damaged transcripts. The guard must catch nothing."""

import copy
import json
import logging
import math

import anyio
from claude_agent_sdk import ClaudeSDKClient, Transport, query
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.core import guard
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Rejection, Reply, capture_spans, tool_use
from otel_claude_agent.tracing import operations
from otel_claude_agent.wire.transcripts import Transcript
from tests.support.agents import Relay, delegate, options, script_by_prompt

WORDS = st.sampled_from(
    [
        "assistant",
        "user",
        "system",
        "result",
        "stream_event",
        "error",
        "init",
        "task_started",
        "task_notification",
        "requesting",
        "message_start",
        "message_stop",
        "tool_use",
        "tool_result",
        "<synthetic>",
        "compact_boundary",
        "never_seen_before",
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS | st.just("type"), inner, max_size=2),
    max_leaves=3,
)
PLACES = st.integers(0, 10_000)
DAMAGE = st.lists(
    st.tuples(st.sampled_from(["drop", "repeat", "move", "erase", *["spoil"] * 4]), PLACES, PLACES, JUNK),
    max_size=25,
)


class Replay(Transport):
    """Answers the handshake, and the first prompt with `frames`."""

    def __init__(self, frames):
        self.frames = copy.deepcopy(frames)
        self.send, self.receive = anyio.create_memory_object_stream(math.inf)

    async def write(self, data):
        frame = json.loads(data)
        if frame["type"] == "control_request":
            reply = {"subtype": "success", "request_id": frame["request_id"], "response": {}}
            self.send.send_nowait({"type": "control_response", "response": reply})
        elif frame["type"] == "user":
            for each in self.frames:
                self.send.send_nowait(each)
            self.send.close()

    def read_messages(self):
        return self.receive

    async def connect(self): ...

    async def end_input(self): ...

    async def close(self):
        self.receive.close()

    def is_ready(self):
        return True


def seen_by_the_app(frames):
    """Every message and error, reading on after each error."""

    async def main():
        seen = []
        async with ClaudeSDKClient(transport=Replay(frames)) as client:
            await client.query("Hi")
            for _ in range(len(frames) + 1):
                try:
                    async for message in client.receive_messages():
                        seen.append(repr(message))
                    break
                except Exception as error:
                    seen.append(repr(error))
        return seen

    return anyio.run(main)


def slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, (dict, list)):
            yield from slots(inner)


def damaged(frames, damage):
    frames = copy.deepcopy(frames)
    for kind, first, second, junk in damage:
        index = first % len(frames)
        places = list(slots(frames[index]))
        if kind == "drop":
            del frames[index]
        elif kind in ("repeat", "move"):
            frames.insert(second % len(frames), frames[index] if kind == "repeat" else frames.pop(index))
        elif places:
            holder, key = places[second % len(places)]
            if kind == "erase":
                del holder[key]
            else:
                holder[key] = copy.deepcopy(junk)
    return frames


def record(api):
    async def main():
        async for _ in query(prompt="MAIN", transport=relay):
            pass

    script_by_prompt(
        api,
        MAIN=[Rejection(429), Reply(delegate("CHILD"), tool_use("Missing")), "Done."],
        CHILD=[Reply(tool_use("Bash", {"command": "echo hi"})), Rejection()],
    )
    relay = Relay(options(include_partial_messages=True, mcp_servers={}))
    anyio.run(main)
    return [frame for frame in relay.frames if not frame["type"].startswith("control_")]


def test_damaged_frames_reach_the_app_as_they_would_untraced(api, caplog):
    frames = record(api)
    caplog.set_level(logging.CRITICAL, "claude_agent_sdk")

    @settings(max_examples=150)
    @given(DAMAGE, st.booleans())
    def check(damage, capture_content):
        replayed = damaged(frames, damage)
        untraced = seen_by_the_app(replayed)
        with capture_spans(capture_content=capture_content) as spans:
            assert seen_by_the_app(replayed) == untraced
        assert not guard.faults
        assert not operations._open
        assert spans.agents
        assert all(span.start_time <= span.end_time for span in spans.all)

    check()


def test_unknown_frames_pass_through_and_a_rate_limit_is_noted(spans):
    limit = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": 1800000000}
    ids = {"uuid": "u", "session_id": "s"}
    seen = seen_by_the_app(
        [
            {"type": "from_the_future", "parent_tool_use_id": "toolu_1"},
            {"type": "system", "subtype": "from_the_future"},
            {"type": "stream_event", "event": {"type": "from_the_future"}, **ids},
            {"type": "rate_limit_event", "rate_limit_info": {"status": "allowed"}, **ids},
            {"type": "rate_limit_event", "rate_limit_info": limit, **ids},
        ]
    )
    assert ["from_the_future" in message for message in seen] == [True, True, False, False]
    [turn] = spans.all
    [event] = turn.events
    assert (event.name, event.attributes[names.RATE_LIMIT_TYPE]) == (names.RATE_LIMIT_EVENT, "five_hour")


def test_a_transcript_gives_each_whole_entry_once_however_it_grows(tmp_path):
    entry = b'{"type":"assistant","timestamp":"2026-01-01T00:00:00.000Z","number":%d}'
    spoiled = st.binary(max_size=20).map(lambda junk: b'{"type":"assistant"' + junk.replace(b"\n", b""))

    @given(st.lists(st.integers(0, 9) | spoiled, max_size=8), st.integers(1, 90))
    def check(lines, step):
        content = b"".join((entry % line if isinstance(line, int) else line) + b"\n" for line in lines)
        transcript, numbers = Transcript(tmp_path / "agent.jsonl"), []
        for size in range(0, len(content) + step, step):
            transcript.path.write_bytes(content[:size])
            numbers += [found["number"] for found, _ in transcript.entries(0, 2**63)]
        assert numbers == [line for line in lines if isinstance(line, int)]

    check()


def test_a_frame_that_comes_early_leaves_no_call_open(api, caplog):
    frames = record(api)
    caplog.set_level(logging.CRITICAL, "claude_agent_sdk")
    for position, early in enumerate(frames):
        with capture_spans():
            seen_by_the_app([early, *frames[:position], *frames[position + 1 :]])
        assert not operations._open, early
