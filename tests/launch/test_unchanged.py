"""A program does under `run` what it does alone, and is traced all the same."""

import importlib.util
import subprocess
import sys

import pytest

from tests.support.programs import attribute, saved_chats, saved_spans, write_app, write_light_app

RUN = ("otel-claude", "run", "--save", "run.jsonl", "--")
HTTPX = "httpx2" if importlib.util.find_spec("httpx2") else "httpx"
ASK_WITH_HTTPX = f"""
import os, {HTTPX} as httpx

def ask():
    body = {{"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": [{{"role": "user", "content": "?"}}]}}
    httpx.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body).raise_for_status()
"""


@pytest.fixture(autouse=True)
def always_answer(api):
    api.responder = lambda request: "Hi"


def test_a_suite_with_warnings_as_errors_passes_and_its_calls_through_httpx_are_traced(shell):
    shell.write("test_own.py", ASK_WITH_HTTPX + "def test_ask(): ask()")
    # Without the plugins that are installed beside ours. pytest rewrites a package that has a plugin.
    others = ("-p", "no:asyncio", "-p", "no:langsmith_plugin", "-p", "no:anyio")
    result = shell.run(*RUN, "python", "-m", "pytest", "-W", "error", *others)
    assert (result.returncode, len(saved_chats(shell))) == (0, 1), result.stdout + result.stderr


def test_importing_our_modules_starts_no_tracing(shell):
    program = """
import otel_claude_agent.integrations.exchange
from otel_claude_agent import instrumentor, trace_context
from otel_claude_agent.tracing import owner
print(len(owner.opened()), owner.is_instrumented(), len(owner.opened()))
"""
    assert shell.run(*RUN, "python", "-c", program).stdout == "0 True 1\n"


@pytest.mark.parametrize("client", ["anthropic", "httpx"])
def test_the_program_may_have_a_module_named_like_any_standard_one_that_it_does_not_need(shell, client):
    long_question = "ask(messages=[{'role': 'user', 'content': 'word ' * 3000}])"
    prelude = {"anthropic": write_app(shell, long_question).read_text(), "httpx": ASK_WITH_HTTPX + "ask()"}[
        client
    ]
    shell.write("app.py", prelude + "\nimport sys; print(*sys.modules)")
    needed = {name.partition(".")[0] for name in shell.run("python", "app.py").stdout.split()}
    # One that is built in cannot be replaced, and one that is absent here may be looked for.
    specs = map(importlib.util.find_spec, sorted(sys.stdlib_module_names - needed))
    own = [spec.name for spec in specs if spec and spec.has_location and spec.name[0] != "_"]
    for name in own:
        shell.write(f"{name}.py", "MINE = True")
    shell.write("app.py", f"{prelude}\nprint(all(__import__(name).MINE for name in {own}))")

    result = shell.run(*RUN, "python", "app.py")

    assert (result.stdout, result.stderr) == ("True\n", "")
    (chat,) = saved_chats(shell)
    assert attribute(chat, "claude_agent.cost.usd") > 0
    assert client == "httpx" or attribute(chat, "claude_agent.prompt")


@pytest.mark.parametrize(
    "launcher", [("python", "app.py"), ("python", "-m", "app")], ids=["script", "module"]
)
def test_a_module_named_like_one_that_our_start_up_loads_is_the_programs(shell, launcher):
    shell.write("token.py", "MINE = 1")
    shell.write("app.py", "import token; print(token.MINE)")
    assert shell.run(*RUN, *launcher).stdout == "1\n"


@pytest.mark.parametrize(
    "program",
    [
        "import code; code.InteractiveInterpreter().runsource('raise KeyboardInterrupt')",
        "import code\ntry: raise KeyboardInterrupt\nexcept: code.InteractiveConsole().showtraceback()",
        "try: raise KeyboardInterrupt\nfinally: pass",
    ],
    ids=["shown by a console", "shown at the top", "not caught"],
)
def test_a_keyboard_interrupt_gives_the_same_status(shell, program):
    alone, traced = (shell.run(*before, "python", "-c", program) for before in ((), RUN))
    assert traced.returncode == alone.returncode


@pytest.mark.parametrize("parent", [(), ("env",)], ids=["exec", "parent"])
def test_closed_standard_streams_stay_closed_and_stop_no_tracing(shell, parent):
    program = """
        step()
        sys.exit(sum(stream is None for stream in (sys.stdin, sys.stdout, sys.stderr)))
    """
    write_light_app(shell, program)
    result = shell.run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *RUN, *parent, "python", "app.py")
    assert (result.returncode, len(saved_spans(shell))) == (3, 1)


def test_saving_to_a_pipe_does_not_keep_it_open_for_reading(shell):
    write_light_app(shell, "step()\nwhile True: print('line')")
    with shell.start("otel-claude", "run", "--save", "/dev/stdout", "python", "app.py") as process:
        process.stdout.readline()
        process.stdout.close()
        try:
            assert process.wait(60) != 0
        except subprocess.TimeoutExpired:
            process.kill()
            raise
