import contextlib
import json
import os
import pty
import signal
import sys

import pytest

from otel_claude_agent.adapters import models
from otel_claude_agent.testing import Rejection, Reply
from tests.support.adapters import WEATHER, endless, text_of, uses_tool

both_ways = pytest.mark.parametrize("via", ["api", "agent"])

DEAD_SERVER = json.dumps(
    {"mcpServers": {"db": {"command": sys.executable, "args": ["-c", "import no_such_module"]}}}
)

TOOLS = '''
    from os.path import join

    import anthropic

    def run_query(sql: str, password: str) -> list:
        """Run SQL."""
        print("connecting")
        return [_rows()]

    @anthropic.beta_tool
    def today() -> str:
        return "Monday"

    def _rows():
        return 42
'''


def on_a_terminal(shell, *arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with shell.start("otel-claude", *arguments, stdout=theirs, stderr=theirs, env={"NO_COLOR": "1"}):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


@both_ways
def test_the_answer_and_nothing_else(shell, api, via):
    api.script("Paris.")
    done = shell.otel_claude("ask", "--via", via, "--system", "Be brief.", "The capital?")
    assert (done.stdout, done.stderr, done.returncode) == ("Paris.\n", "", 0)
    (request,) = api.requests
    assert (request.body["model"], request.body["system"][-1]["text"]) == (models.DEFAULT_MODEL, "Be brief.")


def test_the_question_from_stdin_and_the_system_prompt_from_a_file(shell, api):
    api.script("Oui.")
    (shell.folder / "system.txt").write_bytes("Parle\r\nfrançais.".encode("utf-8-sig"))
    shell.otel_claude("ask", "--system-file", "system.txt", "--model", "other", "-", input="\ufeffÇa va?\r\n")
    body = api.requests[0].body
    assert (text_of(body["messages"][0]), body["system"][0]["text"], body["model"]) == (
        "Ça va?",
        "Parle\nfrançais.",
        "other",
    )


@pytest.mark.parametrize(("via", "module"), [("api", "my_tools"), ("agent", "my_tools.py")])
def test_the_json_trace_of_a_tool_loop(shell, api, via, module):
    shell.write("my_tools.py", TOOLS)
    api.responder = uses_tool("run_query", {"sql": "SELECT 1", "password": "hunter2"})
    done = shell.otel_claude("ask", "-t", "--trace-format=json", "--via", via, "--tools", module, "How many?")
    document = json.loads(done.stdout)
    assert (document["result"], done.returncode) == ("It gave [42]", 0)
    (call,) = [event for event in document["trace"]["events"] if event["type"] == "tool_call"]
    assert call["args"] == {"sql": "SELECT 1", "password": "***"}
    summary = document["trace"]["summary"]
    assert summary["toolCalls"] == 1
    assert summary["tokensOut"] == sum(message["usage"]["output_tokens"] for message in api.billed)
    assert [tool["name"].split("__")[-1] for tool in api.requests[0].body["tools"]] == ["run_query", "today"]


@both_ways
def test_an_mcp_server_is_in_the_one_trace(shell, api, via):
    shell.write("mcp.json", json.dumps({"mcpServers": WEATHER}))
    api.responder = uses_tool("trace_context", {})
    done = shell.otel_claude("ask", "--via", via, "--mcp-config", "mcp.json", "--save", "run.jsonl", "Trace?")
    _, trace_id, parent_id, _ = json.loads(done.stdout.removeprefix("It gave "))["traceparent"].split("-")
    saved = [
        span
        for line in (shell.folder / "run.jsonl").read_text().splitlines()
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    assert {span["traceId"] for span in saved} == {trace_id}
    assert parent_id in {span["spanId"] for span in saved}


@both_ways
def test_on_a_terminal_the_text_is_harmless_and_keeps_its_place(shell, api, via):
    shell.write("my_tools.py", TOOLS)
    api.responder = uses_tool("today", {}, "Look\x1b]0;title\x07\x9b2J\rup")
    lines = on_a_terminal(shell, "ask", "-t", "--via", via, "--tools", "my_tools", "Day?").splitlines()
    before, after = lines.index(r"Look\x1b]0;title\x07\x9b2J\rup"), lines.index("It gave Monday")
    assert all("LLM request" in lines[place - 1] for place in (before, after))
    assert "LLM response" in lines[after + 1]


def test_a_pipe_gets_the_text_as_it_is(shell, api):
    api.script("a\tb\x1b[1m\n")
    assert shell.otel_claude("ask", "?").stdout == "a\tb\x1b[1m\n"


@both_ways
@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_it_streams_and_can_be_stopped(shell, api, via, ending):
    api.script(endless())
    with shell.start("otel-claude", "ask", "--via", via, "Go on") as process:
        try:
            assert process.stdout.read(9) == "and so on"
            if ending == "interrupt":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
            assert (process.wait(30), process.stderr.read()) == (130 if ending == "interrupt" else 1, "")
        finally:
            process.kill()


def one_line(done):
    line, *more = done.stderr.splitlines()
    assert not more, done.stderr
    assert line.startswith("otel-claude: ")
    return done.returncode, line


@both_ways
def test_a_failed_question_is_one_line(shell, api, via):
    shell.write("mcp.json", DEAD_SERVER)
    api.responder = lambda request: Rejection(message="Too\nlong\x1b[2J")
    for arguments, env, cause in [
        ((), {"ANTHROPIC_API_KEY": ""}, "; set ANTHROPIC_API_KEY"),
        ((), {}, "Too"),
        (("--mcp-config", "mcp.json"), {}, "no_such_module"),
    ]:
        done = shell.otel_claude("ask", "--via", via, *arguments, "Hi", env=env)
        status, line = one_line(done)
        assert (status, done.stdout, line.isprintable()) == (1, "", True)
        assert cause in line


def test_a_server_that_was_already_reaped_adds_no_line(shell):
    # The kernel then reaps it before asyncio can, as a kill() just after its death does now and then.
    shell.write("reaper.py", "import signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\ndef tool(): ...")
    shell.write("mcp.json", DEAD_SERVER)
    status, line = one_line(
        shell.otel_claude("ask", "--tools", "reaper.py", "--mcp-config", "mcp.json", "Hi")
    )
    assert status == 1
    assert "did not start: Connection closed (its last line: ModuleNotFoundError" in line


def test_an_answer_that_was_cut_is_printed_and_fails(shell, api):
    api.script(Reply("Once upon", stop_reason="max_tokens"))
    done = shell.otel_claude("ask", "A story?")
    assert done.stdout == "Once upon\n"
    assert one_line(done) == (1, "otel-claude: the answer is not complete: the model stopped with max_tokens")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-"], "the question is empty"),
        (["--mcp-config", "absent.json", "Hi"], "absent.json: No such file"),
        (["--system-file", "absent.txt", "Hi"], "absent.txt: No such file"),
        (["--tools", "absent", "Hi"], "No module named 'absent'"),
        (["--tools", "broken.py", "Hi"], "SyntaxError"),
        (["--tools", "empty", "Hi"], "no public functions"),
    ],
)
def test_bad_input_is_one_line(shell, api, arguments, cause):
    shell.write("broken.py", "def (")
    shell.write("empty.py", "")
    status, line = one_line(shell.otel_claude("ask", *arguments))
    assert (status, api.requests) == (2, [])
    assert cause in line


def test_the_help_imports_no_sdk(shell):
    done = shell.run("python", "-X", "importtime", "-m", "otel_claude_agent", "ask", "--help")
    assert "--mcp-config" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"anthropic", "claude_agent_sdk", "mcp", "opentelemetry", "asyncio"}
