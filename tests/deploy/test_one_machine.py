import json
import random
import re
import signal

import pytest

from tests.deploy.spans import SERVICE, make_span, send
from tests.support.jaeger import one_machine_jaeger
from tests.support.servers import DEPLOY, fetch

TRACE = "ab" * 16


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_traces_survive_a_restart(tmp_path, ending):
    with one_machine_jaeger(tmp_path) as jaeger:
        send(jaeger, [make_span(TRACE, 1, {"claude_agent.cost.usd": 0.0041})])
        jaeger.process.send_signal(ending)
        jaeger.process.wait()

    with one_machine_jaeger(tmp_path) as jaeger:
        (span,) = jaeger.trace(TRACE)
        assert span.attributes["claude_agent.cost.usd"] == 0.0041
        assert jaeger.search(SERVICE) == [span]


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_full_batch_with_content_is_accepted(tmp_path, protocol):
    content = {"gen_ai.input.messages": "x" * 60_000}
    with one_machine_jaeger(tmp_path) as jaeger:
        send(jaeger, [make_span(TRACE, number, content) for number in range(1, 513)], protocol)
        spans = jaeger.trace(TRACE)
    assert len(spans) == 512
    assert spans[-1].attributes == content


def test_the_ui_is_served_with_its_settings(tmp_path):
    with one_machine_jaeger(tmp_path) as jaeger:
        (served,) = re.findall(r"JAEGER_CONFIG = (\{.*});", fetch(f"http://{jaeger.query}/").decode())
    assert json.loads(served) == json.loads((DEPLOY / "jaeger-ui.json").read_text())


NOTE_FOR = {
    "gen_ai.input.messages": "input_messages",
    "gen_ai.system_instructions": "system_instructions",
    "gen_ai.output.messages": "reply_or_tool_content",
    "gen_ai.tool.definitions": "reply_or_tool_content",
    "gen_ai.tool.call.arguments": "reply_or_tool_content",
    "gen_ai.tool.call.result": "reply_or_tool_content",
}
# Other tracers may send a structure. Jaeger stores it as JSON, in which "<" takes six bytes.
TOO_LARGE = ["x" * 65_000, {"text": "語" * 22_000}, [{"parts": [{"content": "<" * 11_000}]}]]


def test_content_too_large_for_badger_is_replaced_by_a_note_and_the_span_is_stored(tmp_path):
    generator = random.Random(0)
    sent, expected = [], []
    for number in range(1, 101):
        keys = generator.sample(sorted(NOTE_FOR), generator.randint(0, 4))
        large = {key: generator.choice(TOO_LARGE) for key in keys if generator.random() < 0.5}
        fitting = dict.fromkeys(keys, "x" * 64_500)
        tokens = {"gen_ai.usage.input_tokens": number}
        sent.append(make_span(TRACE, number, tokens | fitting | large))
        notes = {NOTE_FOR[key] for key in large}
        expected.append(
            tokens
            | {key: value for key, value in fitting.items() if NOTE_FOR[key] not in notes}
            | {f"gen_ai.removed.{note}": "too large for Badger" for note in notes}
        )
    with one_machine_jaeger(tmp_path) as jaeger:
        send(jaeger, sent)
        assert [span.attributes for span in jaeger.trace(TRACE)] == expected
