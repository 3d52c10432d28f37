import signal

import pytest

from tests.deploy.jaeger import one_machine_jaeger
from tests.deploy.spans import SERVICE, make_span, send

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


@pytest.mark.parametrize(
    ("key", "content"),
    [
        ("gen_ai.tool.call.result", "x" * 65_000),
        ("gen_ai.tool.call.arguments", {"text": "語" * 22_000}),
        ("gen_ai.input.messages", [{"role": "user", "parts": [{"type": "text", "content": "x" * 200_000}]}]),
    ],
    ids=["text", "multibyte", "structured"],
)
def test_a_span_too_large_for_badger_loses_only_its_content(tmp_path, key, content):
    tokens = {"gen_ai.usage.input_tokens": 9245}
    small = {"gen_ai.tool.call.result": "fits"}
    with one_machine_jaeger(tmp_path) as jaeger:
        send(jaeger, [make_span(TRACE, 1, tokens | {key: content}), make_span(TRACE, 2, small)])
        stored = [span.attributes for span in jaeger.trace(TRACE)]
    assert stored == [tokens | {"jaeger.content_removed": "too large for Badger"}, small]
