"""Under `run`, in real processes."""

import json

from tests.support.programs import saved_spans
from tests.support.sdk_calls import QUESTION, needs_native_tracing


def test_the_tracing_is_loaded_at_the_first_call_to_claude_and_not_before(shell, api):
    api.script("Hi", "Hi")
    shell.write(
        "app.py",
        f"""
        import os, sys
        import botocore.client, httpx

        def ask(model):
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/chat/completions"
            httpx.post(url, json={QUESTION} | {{"model": model}}, verify=False)
            print("otel_claude_agent.tracing" in sys.modules, "opentelemetry" in sys.modules)

        ask("gpt-5")
        ask("claude-sonnet-4-6")
        """,
    )
    finished = shell.otel_claude("run", "--save", "run.jsonl", "--", "python", "app.py")

    assert finished.stdout == "False False\nTrue True\n"
    assert [span["name"] for span in saved_spans(shell)] == ["chat claude-sonnet-4-6"]


@needs_native_tracing
def test_a_count_of_tokens_has_a_span_only_inside_another(shell, api):
    api.serve("/v1/messages/count_tokens", {"input_tokens": 3})
    shell.write(
        "app.py",
        f"""
        import anthropic
        from opentelemetry import trace

        client = anthropic.Anthropic()
        question = {json.dumps({name: QUESTION[name] for name in ("model", "messages")})}
        client.messages.count_tokens(**question)
        client.beta.messages.count_tokens(**question)
        with trace.get_tracer("app").start_as_current_span("work"):
            print(client.messages.count_tokens(**question).input_tokens)
        """,
    )
    assert shell.otel_claude("run", "--save", "run.jsonl", "--", "python", "app.py").stdout == "3\n"

    spans = saved_spans(shell)
    assert sorted(span["name"] for span in spans) == ["anthropic.messages.count_tokens", "work"]
    assert len({span["traceId"] for span in spans}) == 1
