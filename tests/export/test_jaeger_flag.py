"""What `--jaeger` prints. Its port may be somebody's, so a collector of the test's own stands in for it."""

import anthropic
import pytest

import otel_claude_agent as oca
from otel_claude_agent.spans import names


@pytest.fixture
def traced(api, collector, monkeypatch, capfd):
    """Makes a call for each system prompt, and gives the lines on stderr."""
    monkeypatch.setattr("otel_claude_agent.export.exporters.LOCAL_HTTP", collector.url)
    api.responder = lambda request: "Hi"

    def run(*openings):
        with oca.configure(jaeger=True), anthropic.Anthropic() as client:
            for opening in openings:
                system = {"type": "text", "text": opening + "Orders ship in two days.\n" * 900}
                client.messages.create(
                    model="claude-sonnet-4-6",
                    max_tokens=9,
                    system=[system | {"cache_control": {"type": "ephemeral"}}],
                    messages=[{"role": "user", "content": "When?"}],
                )
        return capfd.readouterr().err.splitlines()

    return run


def test_the_link_opens_the_last_trace(traced, collector):
    said = traced("Hello.\n", "Hello.\n")
    assert said == [f"Jaeger: http://localhost:16686/trace/{collector.spans[1].trace_id.hex()}"]


def test_the_link_opens_the_first_miss(traced, collector):
    said = traced("It is 10:01.\n", "It is 10:02.\n", "It is 10:03.\n")
    first, _ = (
        span for span in collector.spans if names.CACHE_CAUSE in {each.key for each in span.attributes}
    )
    assert said == [
        f"Jaeger: http://localhost:16686/trace/{first.trace_id.hex()}?uiFind={first.span_id.hex()}"
    ]


def test_without_jaeger_there_is_a_hint_and_no_link(traced, collector):
    collector.status = 404
    (said,) = traced("Hello.\n")
    assert said.startswith(f"otel-claude: could not deliver 1 span to {collector.url}: ")
    assert said.endswith(". Is Jaeger running? --jaeger does not start it")
