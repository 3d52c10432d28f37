import datetime
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_claude_agent as oca
from otel_claude_agent.spans.masking import Scrubber, mask_text
from otel_claude_agent.testing import capture_spans

BODY = "Ab1" * 14
SHAPES = [
    *(
        prefix + BODY
        for prefix in ("sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "xoxb-", "AIza", "hf_")
    ),
    "sk_live_" + BODY,
    "AKIA" + "A1" * 8,
    f"eyJ{BODY}.{BODY}.{BODY}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
]


@given(
    st.sampled_from(SHAPES),
    st.text(max_size=30),
    st.sampled_from([" ", "\n", '"', "(", "\\n"]),
    st.text(max_size=30),
)
def test_a_known_shape_is_masked_in_any_text(secret, before, separator, after):
    masked = mask_text(f"{before}{separator}{secret} {after}")
    assert "Ab1Ab1" not in masked
    assert "A1A1A1" not in masked


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("postgres://app:p@ss@db:5432/x", "postgres://app:***@db:5432/x"),
        ("curl -H 'Authorization: Basic dXNlcjpwdw==' x", "curl -H 'Authorization: Basic ***' x"),
        ("sent Bearer abc123def456 today", "sent Bearer *** today"),
        ("GET /x?api_key=abc&page=2", "GET /x?api_key=***&page=2"),
        ("export DB_PASSWORD=hunter2; ls", "export DB_PASSWORD=*** ls"),
        ('{"client_secret": "a b\\" c", "n": 1}', '{"client_secret": "***", "n": 1}'),
        ('"{\\"token\\": \\"abc\\"}"', '"{\\"token\\": \\"***\\"}"'),
        ("{'password': 'a b', 'user': 'x'}", "{'password': '***', 'user': 'x'}"),
        ("my API key: a1b2c3 is new, password: swordfish too", "my API key: *** is new, password: *** too"),
        ('PASSWORD   = a, "Token"  : "b", pwd =c', 'PASSWORD   = *** "Token"  : "***", pwd =***'),
        ("mysql --password hunter2 db", "mysql --password *** db"),
        ("data:image/png;base64," + "A" * 100, "data:image/png;base64,…"),
    ],
)
def test_secrets_in_commands_urls_and_json(text, masked):
    assert mask_text(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "There is no API key: set one first.",
        "The secret of a good session is a token gesture.",
        "max_tokens: 100, a risk-free-and-rather-long-compound task-list",
        "The bearer instruments mature at 10:30; see https://example.com:8080/a@b",
    ],
)
def test_prose_is_left_alone(text):
    assert mask_text(text) == text


def test_keys_are_masked_at_any_depth_and_odd_values_become_plain():
    value = {
        "headers": [{"X-Api-Key": "k", "accept": "*/*"}],
        "credentials": {"user": "u"},
        "max_tokens": 5,
        "when": datetime.date(2027, 1, 2),
        "file": b"abc",
        "client": object(),
        "image": {"type": "image", "data": "AAAA"},
    }
    assert Scrubber().value(value) == {
        "headers": ({"X-Api-Key": "***", "accept": "*/*"},),
        "credentials": "***",
        "max_tokens": 5,
        "when": "2027-01-02",
        "file": "<3 bytes>",
        "client": "<object>",
        "image": {"type": "image"},
    }


def test_a_secret_at_the_cut_is_masked_first():
    scrubber = Scrubber(20)
    assert scrubber.text(f"0123456789 sk-ant-{BODY} and much more") == "0123456789 *** and m…"
    assert scrubber.cut


VALUES = st.recursive(
    st.none() | st.integers(-(2**80), 2**80) | st.floats() | st.binary() | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters()) | st.integers(), inner),
)


def assert_exportable(value):
    with capture_spans(capture_content=True) as spans:
        assert oca.traced_tool(lambda argument: argument)(value) is value
    request = encode_spans(spans.all)
    assert type(request).FromString(request.SerializeToString()) == request
    json.dumps(dict(spans.all[0].attributes), allow_nan=False)


@given(VALUES)
def test_any_value_can_be_exported(value):
    assert_exportable(value)


def test_a_value_that_holds_itself():
    loop = {}
    loop["a"] = loop["b"] = loop
    with capture_spans(capture_content=True) as spans:
        oca.traced_tool(lambda argument: None)(loop)
    assert spans.all[0].attributes["claude_agent.content.truncated"] is True
    assert_exportable({"lone surrogate": "\ud800", "deep": json.loads('{"a":' * 200 + "1" + "}" * 200)})
