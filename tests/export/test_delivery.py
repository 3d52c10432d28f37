"""The delivery process: its limits, its privacy, and runs inside runs."""

import json
import os
import pwd
import subprocess
from pathlib import Path

import pytest

from otel_claude_agent.export.outbox import QUEUE_BYTES, Outbox
from tests.support.programs import (
    attribute,
    delivery_processes,
    saved_spans,
    wait_until,
    write_app,
    write_light_app,
)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
UNSAMPLED = {"TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-00"}


def test_if_it_dies_the_program_goes_on_with_one_warning(shell):
    program = """
        step()
        say("ready")
        input()
        if os.fork() == 0:
            time.sleep(0.01), step(), step(), os._exit(0)
        os.wait(), step(), step()
        say("done")
    """
    write_light_app(shell, program)
    with shell.start("otel-claude", "run", "--save", "run.jsonl", "python", "app.py") as process:
        assert process.stdout.readline() == "ready\n"
        (delivery,) = delivery_processes(shell)
        delivery.kill()
        wait_until(lambda: not delivery_processes(shell))
        stdout, stderr = process.communicate("\n", timeout=60)
    assert (process.returncode, stdout, stderr.count("\n")) == (0, "done\n", 1)
    assert "the delivery process has ended" in stderr


@pytest.mark.parametrize(
    "launcher", [("otel-claude", "run", "python"), ("python",)], ids=["run", "configure"]
)
def test_a_stderr_that_nobody_reads_blocks_neither_us_nor_the_programs_own_lines(shell, launcher):
    program = """
        oca.configure(trace=True)
        for _ in range(3000):
            step()
        time.sleep(0.5)
        print("x" * 8000, file=sys.stderr, flush=True)
    """
    write_light_app(shell, program)
    with shell.start(*launcher, "app.py") as process:
        assert process.wait(timeout=60) == 0


def test_the_queue_is_bounded_in_bytes():
    outbox = Outbox(lambda batch: False)
    for _ in range(500):
        outbox.put("span", 200_000)
    assert (outbox.undelivered, 500 - outbox.dropped) == (500, QUEUE_BYTES // 200_000)


def test_a_burst_of_batch_results_loses_none(shell, api, collector):
    message = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "content": []}
    message |= {"stop_reason": "end_turn", "usage": {"input_tokens": 9, "output_tokens": 9}}
    results = (
        {"custom_id": str(n), "result": {"type": "succeeded", "message": {**message, "id": f"m{n}"}}}
        for n in range(30_000)
    )
    api.serve(
        "/v1/messages/batches/b", {"id": "b", "results_url": f"{api.url}/v1/messages/batches/b/results"}
    )
    api.serve(
        "/v1/messages/batches/b/results", "\n".join(map(json.dumps, results)).encode(), "application/binary"
    )
    program = """
        with anthropic.Anthropic() as client:
            print(sum(1 for _ in client.messages.batches.results("b")))
    """
    write_app(shell, program)
    result = shell.otel_claude("run", "--otlp", collector.url, "python", "app.py", timeout=300)
    calls = sum(span.name.startswith("chat ") for span in collector.spans)
    assert (result.stdout, result.stderr, calls) == ("30000\n", "", 30_000)


@needs_root
def test_a_worker_that_drops_privileges_delivers_and_other_users_stay_out(shell):
    nobody = pwd.getpwnam("nobody")
    program = f"""
        import json
        step()
        if os.fork() == 0:
            os.setgid({nobody.pw_gid}), os.setuid({nobody.pw_uid})
            step()
            # A process that is forked now makes itself known as that user.
            os.wait() if os.fork() else step()
            os._exit(0)
        os.wait()
        say(json.loads(os.environ["_OTEL_CLAUDE_RUNS"])[0]["folder"])
        input()
    """
    write_light_app(shell, program)
    with shell.start("otel-claude", "run", "--save", "run.jsonl", "python", "app.py") as process:
        folder = Path(process.stdout.readline().strip()).parent
        attempts = [
            subprocess.run(command, user=nobody.pw_uid, capture_output=True, cwd="/", env={}).returncode
            for command in (["/bin/ls", folder], ["/bin/mkdir", folder / "new"])
        ]
        process.communicate("\n", timeout=60)
    assert (all(attempts), len(saved_spans(shell))) == (True, 3)


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_collectors_password_stays_out_of_the_program(shell, collector, by_variable):
    write_light_app(shell, "step(); say((os.environ, sys.orig_argv)); input()")
    url = collector.url.replace("//", "//user:hunter2@")
    flags, variables = ([], {"OTEL_CLAUDE_OTLP": url}) if by_variable else (["--otlp", url], {})
    with shell.start("otel-claude", "run", "--metrics", *flags, "python", "app.py", env=variables) as process:
        seen = process.stdout.readline() + str(delivery_processes(shell)[0].cmdline())
        process.communicate("\n", timeout=60)
    assert ("hunter2" in seen, len(collector.spans)) == (False, 1)
    assert {headers["authorization"] for headers in collector.headers} == {"Basic dXNlcjpodW50ZXIy"}


def test_a_run_inside_a_run_reaches_both_and_keeps_its_content_to_itself(shell):
    write_light_app(shell, "step(text='PRIVATE')")
    inner = ["otel-claude", "run", "-t", "--save", "inner.jsonl", "--capture-content", "python", "app.py"]
    result = shell.otel_claude("run", "-t", "--no-include-args", "--save", "run.jsonl", *inner)

    saved = [(shell.folder / name).read_text() for name in ("run.jsonl", "inner.jsonl")]
    assert [(text.count("\n"), "PRIVATE" in text) for text in saved] == [(1, False), (1, True)]
    assert (result.stderr.count("→ Tool"), result.stderr.count("Trace summary")) == (1, 1)


def test_ask_inside_a_run_reaches_both(shell, api):
    api.script("Hi")
    inner = ["otel-claude", "ask", "--save", "inner.jsonl", "--trace-format", "json", "Hello"]
    result = shell.otel_claude("run", "--save", "run.jsonl", *inner)
    assert json.loads(result.stdout)["trace"]["summary"]["modelCalls"] == 1
    assert [(shell.folder / name).read_text().count("\n") for name in ("run.jsonl", "inner.jsonl")] == [1, 1]


@pytest.mark.parametrize(
    "variables", [UNSAMPLED, {"OTEL_TRACES_SAMPLER": "always_off"}], ids=["parent", "sampler"]
)
def test_the_file_holds_what_the_sampler_drops(shell, collector, variables):
    write_light_app(shell, "step(step)")
    shell.otel_claude(
        "run", "--save", "run.jsonl", "--otlp", collector.url, "python", "app.py", env=variables
    )
    inner, outer = saved_spans(shell)
    assert (inner["parentSpanId"], collector.spans) == (outer["spanId"], [])


def test_a_second_run_says_that_it_appends_and_has_its_own_id(shell):
    write_light_app(shell, "step()")
    notes = [shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py").stderr for _ in range(2)]
    assert (notes[0], "adding this run to the earlier ones" in notes[1]) == ("", True)
    assert len({attribute(span, "claude_agent.run.id") for span in saved_spans(shell)}) == 2


def test_saving_to_standard_output(shell):
    write_light_app(shell, "step()")
    assert "resourceSpans" in json.loads(
        shell.otel_claude("run", "--save", "/dev/stdout", "python", "app.py").stdout
    )


def test_standard_variables_take_any_case_and_lists_and_unknown_values(shell, collector):
    write_light_app(shell, "step()")
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "HTTP/protobuf",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=a%20b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP",
        "OTEL_BSP_SCHEDULE_DELAY": "soon",
        "OTEL_TRACES_EXPORTER": "OTLP, Console,nonesuch",
        "OTEL_METRICS_EXPORTER": "otlp,console",
    }
    result = shell.otel_claude("run", "python", "app.py", env=variables)

    assert (result.returncode, json.loads(result.stdout)["name"]) == (0, "execute_tool step")
    assert (len(collector.spans), len(collector.bodies["/v1/metrics"])) == (1, 1)
    assert {(each["x-team"], each["content-encoding"]) for each in collector.headers} == {("a b", "gzip")}
    assert [value in result.stderr for value in ("'soon'", "'nonesuch'", "'console'")] == [True] * 3


def test_configure_sends_by_itself_at_a_flush_and_from_a_forked_worker(shell, collector, port):
    program = f"""
        import multiprocessing
        oca.configure(otlp="{collector.url}")
        step()
        say("sent by itself"), input()
        worker = multiprocessing.get_context("fork").Process(target=step)
        worker.start(), worker.join()
        step()
        say(oca.flush())
        oca.configure(otlp="http://127.0.0.1:{port}")
        step()
        say(oca.flush(timeout=1))
        os._exit(0)
    """
    write_light_app(shell, program)
    with shell.start("python", "app.py") as process:
        process.stdout.readline()
        wait_until(lambda: collector.spans)
        stdout, _ = process.communicate("\n", timeout=60)
    assert (stdout, len(collector.spans)) == ("True\nFalse\n", 4)


USERS_TESTS = """
import anthropic
import otel_claude_agent as oca
from unittest import mock
from otel_claude_agent.testing import capture_spans

client = anthropic.Anthropic()

def ask():
    messages = [{"role": "user", "content": "PRIVATE"}]
    client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)

def test_first_call_on_a_fake_file_system(fs):
    ask()

def test_capture():
    with capture_spans(capture_content=True) as spans:
        ask()
    assert len(spans.chats) == 1

def test_uninstrument():
    oca.instrument(), oca.uninstrument(), ask()

def test_mock():
    with mock.patch.object(anthropic.AsyncStream, "close") as close:
        assert isinstance(close, mock.AsyncMock)
"""


def test_a_users_tests_behave_the_same_and_all_their_calls_are_saved(shell, api):
    pytest.importorskip("pyfakefs")
    api.responder = lambda request: "Hi"
    shell.write("test_own.py", USERS_TESTS)
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = shell.otel_claude(
        "run", "--save", "run.jsonl", "pytest", "-p", "pyfakefs.pytest_plugin", env=variables
    )

    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert [attribute(span, "claude_agent.cost.usd") > 0 for span in saved_spans(shell)] == [True] * 3
    assert "PRIVATE" not in (shell.folder / "run.jsonl").read_text()
