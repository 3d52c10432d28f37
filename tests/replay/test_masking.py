"""A tape hides what a span hides, and keeps the shapes that a replay needs."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from otel_claude_agent.replay.portable import Portable, masked
from otel_claude_agent.spans.masking import Masker, Scrubber

KEYS = ["pin", "password", "credentials", "user.pin", "page_token", "NextToken", "city", "items", "signature"]
LEAVES = st.sampled_from(
    ["Oslo77001", 77002, 77003.5, "token=77004", 4111111111111111, ["curl", "-u", "me:77005"], None, True]
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)


def canaries_in(value):
    return re.findall(r"7700\d|4111", json.dumps(value))


@given(VALUES)
def test_spans_and_tapes_mask_alike(value):
    assert (
        canaries_in(masked(value))
        == canaries_in(Scrubber().value(value))
        == canaries_in(Masker().value(value))
    )
    assert masked(masked(value)) == masked(value)


def test_a_masked_value_keeps_its_type_and_a_cursor_stays():
    arguments = {"pin": 1234, "password": ["a"], "credentials": {"user": "u", "ttl": 5}, "page_token": "p2"}
    assert masked(arguments) == {
        "pin": 0,
        "password": ["***"],
        "credentials": {"user": "***", "ttl": 0},
        "page_token": "p2",
    }


def test_every_field_of_a_request_is_masked_but_not_what_a_schema_says():
    password = {"type": "string", "description": "The user's", "default": "hunter2"}
    server = {
        "type": "url",
        "name": "crm",
        "url": "https://crm.example/s/77001/mcp",
        "authorization_token": "x",
    }
    thought = {"type": "thinking", "thinking": "token=a", "signature": "sk-0123456789abcdefgh"}
    request = {
        "tools": [{"name": "login", "input_schema": {"properties": {"password": password}}}],
        "mcp_servers": [server],
        "stop_sequences": ["token=77002"],
        "messages": [{"role": "assistant", "content": [thought]}],
    }
    assert Portable().request(request) == {
        "tools": [
            {"name": "login", "input_schema": {"properties": {"password": password | {"default": "***"}}}}
        ],
        "mcp_servers": [server | {"url": "***", "authorization_token": "***"}],
        "stop_sequences": ["token=***"],
        "messages": [{"role": "assistant", "content": [thought | {"thinking": "token=***"}]}],
    }
