import contextlib
import json
import os
import pty
import stat
import sys
import venv

import pytest

import otel_claude_agent as oca
from tests.support.programs import saved_spans, script_tool_loop, write_app
from tests.support.sdk_calls import QUESTION

APP = "print(tool_loop().content[0].text, sys.argv[1:]); sys.exit(3)"


def run_loop(shell, api, *flags, **options):
    write_app(shell, APP)
    script_tool_loop(api)
    result = shell.otel_claude("run", *flags, "--", "python", "app.py", "--trace", **options)
    assert (result.stdout, result.returncode) == ("The answer ['--trace']\n", 3)
    return result.stderr


def test_the_text_trace_is_the_default(shell, api):
    lines = run_loop(shell, api).splitlines()

    assert [line[15:29].strip() for line in lines[:6]] == [
        *("→ LLM request", "← LLM response", "→ Tool", "← Tool result", "→ LLM request", "← LLM response")
    ]
    assert 'run_query(sql="SELECT 1", password="***")' in lines[2]
    assert lines[-1].startswith("Trace summary: 2 model calls · 1 tool call")
    assert not any(hidden in "".join(lines) for hidden in ("\x1b", "ROWS", "Hello"))


def test_the_json_trace_is_one_line_and_flags_win_over_variables(shell, api):
    variables = {"OTEL_CLAUDE_TRACE_FORMAT": "text", "OTEL_CLAUDE_INCLUDE_RESULTS": "true"}
    (line,) = run_loop(shell, api, "--trace-format=json", "--no-include-args", env=variables).splitlines()

    trace = json.loads(line)["trace"]
    assert [event["type"] for event in trace["events"]][2:4] == ["tool_call", "tool_result"]
    assert trace["summary"]["tokensOut"] == sum(message["usage"]["output_tokens"] for message in api.billed)
    assert ("ROWS" in line, "SELECT" in line) == (True, False)


def test_the_spans_format_holds_no_arguments(shell, api):
    dump = run_loop(shell, api, "--trace-format", "spans")
    assert (dump.count('"name": "chat claude-sonnet-4-6"'), "SELECT" in dump) == (2, False)


@pytest.mark.parametrize("content", [False, True])
def test_destinations_combine_and_silence_the_console(shell, api, collector, content):
    flags = ["--save", "run.jsonl", "--otlp", collector.url, *["--capture-content"] * content]
    assert run_loop(shell, api, *flags) == ""

    assert [span["spanId"] for span in saved_spans(shell)] == [span.span_id.hex() for span in collector.spans]
    saved = (shell.folder / "run.jsonl").read_text()
    assert (len(collector.spans), "SELECT 1" in saved, "hunter2" in saved) == (3, content, False)
    assert '"service.name","value":{"stringValue":"app"}' in saved
    assert stat.S_IMODE((shell.folder / "run.jsonl").stat().st_mode) == 0o600


def test_the_standard_variables_are_a_destination(shell, api, collector):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "shop"}
    assert run_loop(shell, api, "--metrics", env=variables) == ""

    assert len(collector.spans) == 3
    assert b"shop" in collector.bodies["/v1/traces"][0]
    assert b"claude_agent.cost" in collector.bodies["/v1/metrics"][0]
    assert b"gen_ai.client.inference.operation.details" in collector.bodies["/v1/logs"][0]


def test_colour_on_a_terminal_where_arguments_stay_text(shell, api):
    write_app(shell, APP)
    script_tool_loop(api, {"sql": "\x1b]0;title\x07[bold]x\r\n"})
    screen, terminal = pty.openpty()
    shell.otel_claude("run", "python", "app.py", stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", 0) as reader:
        while chunk := reader.read(4096):
            shown += chunk
    assert b"\x1b[" in shown
    assert (b"\x1b]" in shown, b"\x07" in shown, b"[bold]x" in shown) == (False, False, True)


OWN_PROVIDER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

tracer = trace.get_tracer("app")
tracer.start_span("before").end()
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
provider = TracerProvider()
trace.set_tracer_provider(provider)
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
with tracer.start_as_current_span("after"):
    tool_loop()
provider.shutdown()
"""


def test_a_provider_set_later_keeps_its_exporters_and_gets_no_arguments(shell, api, collector):
    write_app(shell, OWN_PROVIDER)
    script_tool_loop(api)

    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    result = shell.otel_claude("run", "-t", "--save", "run.jsonl", "python", "app.py", env=variables)

    assert result.stdout.count('"trace_id"') == 4
    assert ("SELECT 1" in result.stderr, "SELECT 1" in result.stdout, "Overriding" in result.stderr) == (
        True,
        False,
        False,
    )
    assert len(saved_spans(shell)) == len(collector.spans) == 5


def test_the_programs_own_odd_attributes_can_be_saved_and_read(shell, api):
    program = """
        from opentelemetry import trace
        with trace.get_tracer("app").start_as_current_span("job", attributes={"a": float("nan"), "b": b"x"}):
            ask()
    """
    write_app(shell, program)
    api.script("Hi")
    shell.otel_claude("run", "--save", "run.jsonl", "python", "app.py")
    shown = shell.otel_claude("show", "run.jsonl")
    assert ("job" in shown.stdout, shown.stderr) == (True, "")


def test_a_seeded_program_draws_the_same_numbers(shell, api):
    write_app(shell, "import random; random.seed(1); ask(); print(random.random())")
    api.script("Hi")
    assert shell.otel_claude("run", "python", "app.py").stdout == "0.13436424411240122\n"


def test_an_existing_sitecustomize_still_runs_and_nothing_heavy_is_loaded(shell):
    shell.write("site/sitecustomize.py", "MARK = 'theirs'")
    program = "import sys, sitecustomize as s; print(s.MARK, {'opentelemetry', 'anthropic'} & {*sys.modules})"
    result = shell.otel_claude("run", "python", "-c", program, env={"PYTHONPATH": "site"})
    assert result.stdout == "theirs set()\n"
    assert result.stderr.endswith(
        "no Claude call was seen: no request went through anthropic, claude_agent_sdk, boto3 or httpx\n"
    )


def test_a_run_says_why_it_saw_nothing(shell):
    venv.create(shell.folder / "other")
    other = shell.otel_claude("run", "other/bin/python", "-c", "print('ran')")
    isolated = shell.otel_claude("run", "python", "-I", "-c", "exit(4)")

    assert other.stdout == "ran\n"
    assert f"otel-claude-agent is not installed in {shell.folder}/other/bin/python\n" in other.stderr
    assert (isolated.returncode, "python -I skips" in isolated.stderr) == (4, True)


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        (["nonesuch"], {}, 127, "command not found: nonesuch"),
        (["--save", "no/folder", "true"], {}, 2, "cannot save to"),
        (["--otlp", "collector:4318", "true"], {}, 2, "must start with http"),
        (["--prices", "nonesuch.json", "true"], {}, 2, "nonesuch.json"),
        (["--save", "--", "true"], {}, 2, "--save needs a FILE after it"),
        (["--record", "--jaeger", "true"], {}, 2, "--record needs a FILE after it"),
        (["true"], {"OTEL_CLAUDE_TRACE": "maybe"}, 2, "OTEL_CLAUDE_TRACE must be true or false"),
    ],
)
def test_bad_usage_gives_one_line(shell, arguments, variables, status, message):
    result = shell.otel_claude("run", *arguments, env=variables)
    assert (result.returncode, result.stderr.count("\n"), message in result.stderr) == (status, 1, True)


@pytest.mark.parametrize(("separator", "is_pointed_out"), [((), True), (("--",), False)])
def test_a_flag_of_ours_after_the_program_goes_to_the_program(shell, separator, is_pointed_out):
    result = shell.otel_claude("run", *separator, "echo", "--save", "run.jsonl")
    assert result.stdout == "--save run.jsonl\n"
    assert ("--save goes to the program" in result.stderr) == is_pointed_out


def test_configure_in_the_program(shell, api):
    program = """
        import otel_claude_agent as oca
        from opentelemetry import trace
        oca.configure(trace=True)
        oca.configure(trace=True, save="run.jsonl")
        with trace.get_tracer("app").start_as_current_span("job"):
            tool_loop()
        assert trace.get_tracer_provider().force_flush()
    """
    write_app(shell, program)
    for launcher in ((), ("otel-claude", "run", "--save", "run.jsonl")):
        script_tool_loop(api)
        result = shell.run(*launcher, "python", "app.py")
        assert (result.returncode, result.stderr.count("LLM request"), result.stderr.count("summary")) == (
            0,
            2,
            1,
        )
    assert len(saved_spans(shell)) == 8


def test_configure_also_saves_what_goes_to_a_provider_given_earlier(api, spans, tmp_path):
    oca.configure(save=tmp_path / "run.jsonl")
    api.script("Hi", "Hi")
    api.client().messages.create(**QUESTION)
    oca.uninstrument()
    spans.tracer.start_span("after").end()
    assert (len(spans.chats), (tmp_path / "run.jsonl").read_text().count("\n")) == (1, 1)


def test_the_launcher_loads_nothing_heavy_before_it_starts_the_program(shell):
    program = "import sys, otel_claude_agent.cli.run, otel_claude_agent.launch.launcher; print(*sys.modules)"
    loaded = shell.run(sys.executable, "-c", program).stdout.split()
    assert "click" in loaded
    assert not {"msgspec", "opentelemetry", "psutil", "rich", "wrapt"}.intersection(loaded)


def test_importing_the_package_changes_and_loads_nothing(shell):
    program = "import sys, otel_claude_agent; print({'opentelemetry', 'anthropic', 'wrapt'} & {*sys.modules})"
    assert shell.run(sys.executable, "-c", program).stdout == "set()\n"


def test_opentelemetry_instrument(shell, api):
    write_app(
        shell,
        "from opentelemetry import trace; tool_loop(); print(type(trace.get_tracer_provider()).__name__)",
    )
    script_tool_loop(api)
    result = shell.run(
        "opentelemetry-instrument",
        "--traces_exporter",
        "claude_console",
        "--metrics_exporter",
        "none",
        "--logs_exporter",
        "none",
        "python",
        "app.py",
    )
    assert result.stdout == "TracerProvider\n"
    assert (result.stderr.count("LLM response"), result.stderr.count("Trace summary: 2 model calls")) == (
        2,
        1,
    )


def test_the_demo_shows_a_loop_and_a_diagnosed_miss(shell):
    text = shell.run("python", "-m", "otel_claude_agent", "demo", "--capture-content", "--save", "demo.jsonl")
    document = json.loads(shell.otel_claude("demo", "--trace-format", "json").stdout)

    assert "scripted" in text.stderr
    assert "cache miss: system[0] changed at character" in text.stderr
    assert text.stdout == document["result"] + "\n"
    assert document["trace"]["summary"]["toolCalls"] == 2


def test_last_does_not_take_the_run_before_for_one_that_made_no_call(shell, api):
    def save(file, program):
        write_app(shell, program)
        shell.otel_claude("run", "--save", file, "python", "app.py")

    def gate():
        return shell.otel_claude("compare", "base.jsonl", "new.jsonl", "--last", "--fail-over", "cost=10%")

    api.responder = lambda request: "Hi"
    save("base.jsonl", "ask()")
    save("new.jsonl", "ask()")
    save("new.jsonl", "raise SystemExit('It broke before its first call')")
    refused, whole = gate(), json.loads(shell.otel_claude("report", "new.jsonl", "--json").stdout)
    save("new.jsonl", "ask()")

    assert refused.returncode == 2
    assert "no call was seen" in refused.stderr
    assert (whole["runs"], whole["summary"]["gaps"]) == (1, [])
    assert gate().returncode == 0
