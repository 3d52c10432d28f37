import datetime
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_claude_agent as oca
from otel_claude_agent.spans.masking import Scrubber
from otel_claude_agent.spans.secrets_in_text import mask_text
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
        ("https://x/a.png?X-Amz-Signature=0123456789abcdef01&n=1", "https://x/a.png?X-Amz-Signature=***&n=1"),
        (
            "GET /x?page_token=a&nextPageToken=b&page_access_token=c",
            "GET /x?page_token=a&nextPageToken=b&page_access_token=***",
        ),
        ("export DB_PASSWORD=hunter2; ls", "export DB_PASSWORD=*** ls"),
        ('{"client_secret": "a b\\" c", "n": 1}', '{"client_secret": "***", "n": 1}'),
        ('"{\\"token\\": \\"abc\\"}"', '"{\\"token\\": \\"***\\"}"'),
        ("{'password': 'a b', 'user': 'x'}", "{'password': '***', 'user': 'x'}"),
        ("my API key: a1b2c3 is new, password: swordfish too", "my API key: *** is new, password: *** too"),
        ('PASSWORD   = a, "Token"  : "b", pwd =c', 'PASSWORD   = *** "Token"  : "***", pwd =***'),
        ("mysql --password hunter2 db", "mysql --password *** db"),
        ("mysql -u root -pS3cret! -h db shop", "mysql -u root -p*** -h db shop"),
        ("mysqldump -p'a; b' shop | gzip; mkdir -pv x", "mysqldump -p*** shop | gzip; mkdir -pv x"),
        ('{"command": "mariadb -p\\"a b\\" shop"}', '{"command": "mariadb -p*** shop"}'),
        ("curl -u admin:hunter2 https://x/a", "curl -u admin:*** https://x/a"),
        ("curl https://x \\\n  -sSu 'admin:hunter2'", "curl https://x \\\n  -sSu 'admin:***'"),
        ('curl --user "me:two words" x', 'curl --user "me:***" x'),
        ("curl --user=me:pw -Uproxy:pw x", "curl --user=me:*** -Uproxy:*** x"),
        ("sshpass -p pw ssh -p 22 db mysql -ppw", "sshpass -p *** ssh -p 22 db mysql -p***"),
        ("docker login -u me -p pw; redis-cli -a pw", "docker login -u me -p ***; redis-cli -a ***"),
        ("pay 4111 1111 1111 1111 12/28, or 3782-822463-10005.", "pay *** 12/28, or ***."),
        ("card=5555555555554444&x=1", "card=***&x=1"),
        ("row 7 2024 4111 1111 1111 1111", "row 7 2024 ***"),
        (
            '{"ssn": "123456789", "cardNumber": "1", "cvv": 123}',
            '{"ssn": "***", "cardNumber": "***", "cvv": ***',
        ),
        ("Her number is 078-05-1120.", "Her number is ***."),
        ("Amex 3782 822463 10005, é 3782-822463-10005", "Amex ***, é ***"),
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
        "mysql -u root -p shop -P 3306 && mkdir -p out && ssh -p2222 host",
        "docker run -u 1000:1000 -p 3306:3306 mysql; curl -u admin https://x:8080",
        "at 1767225600000, order 4111111111111112, ratio 0.4111111111111111, call 555-123-4567",
        "id 41111111-1111-1111-1111-111111111111 on 2027-01-02",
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


def test_personal_numbers_and_commands_as_lists():
    value = {
        "customer_ssn": 123456789,
        "Card-Number": "x",
        "paid_with": 4111111111111111,
        "spin": 3,
        "commands": [["mysql", "-pa b", "shop"], ["curl", "-u", "me:a b", "x"], ["ls", "-p", "it's"]],
    }
    assert Scrubber().value(value) == {
        "customer_ssn": "***",
        "Card-Number": "***",
        "paid_with": "***",
        "spin": 3,
        "commands": (("mysql", "-p***", "shop"), ("curl", "-u", "me:***", "x"), ("ls", "-p", "it's")),
    }


@given(st.sampled_from(["4", "51", "2221", "6011"]), st.integers(0, 10**14), st.sampled_from(["", " ", "-"]))
def test_of_ten_check_digits_only_the_right_one_makes_a_card(issuer, account, joint):
    numbers = [f"{issuer}{account:014}"[:15] + digit for digit in "0123456789"]
    written = [joint.join(number[start : start + 4] for start in range(0, 16, 4)) for number in numbers]
    assert [mask_text(f"({each})") for each in written].count("(***)") == 1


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
