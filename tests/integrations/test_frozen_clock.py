"""Spans have their real times, and waits end, while a program's test has frozen the clock."""

import socket
import time

import pytest

from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply
from tests.support.clients import SdkWay, Way
from tests.support.programs import write_light_app

freezegun = pytest.importorskip("freezegun")


@pytest.mark.parametrize(
    "way",
    [SdkWay("Anthropic", stream=True), Way("httpx", "chat", True), Way("boto3", "converse", True)],
    ids=str,
)
def test_a_call_takes_the_time_that_it_took(api, spans, way):
    api.script(Reply("Hello", delay=0.05))
    began_ns = time.time_ns()
    with freezegun.freeze_time("2024-05-01"):
        way.ask(api.url)
    [span] = spans.chats
    first_chunk_ns = span.attributes[names.TIME_TO_FIRST_CHUNK] * 1e9
    assert began_ns <= span.start_time < span.end_time <= time.time_ns()
    assert 50e6 <= first_chunk_ns <= span.end_time - span.start_time


@pytest.mark.parametrize(
    ("launcher", "setup"),
    [("", "oca.configure(otlp=sys.argv[1])"), ("otel-claude run --otlp {url}", "")],
    ids=["configure", "run"],
)
def test_a_flush_and_the_exit_give_up_on_a_silent_collector(shell, launcher, setup):
    program = f"""
        import freezegun
        freezegun.freeze_time("2024-05-01").start()
        {setup}
        step()
        say(oca.flush(timeout=0.1))
    """
    write_light_app(shell, program)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        # The exporter's own timeout would otherwise end the wait.
        command = ("env", "OTEL_EXPORTER_OTLP_TIMEOUT=1000", *launcher.format(url=url).split())
        with shell.start(*command, "python", "app.py", url) as process:
            try:
                stdout, _ = process.communicate(timeout=60)
            finally:
                process.kill()
    assert (stdout, process.returncode) == ("False\n", 0)
