"""The plugin, in a pytest of its own."""

from pathlib import Path

import pytest

from tests.support.replayed_apps import HANDBOOK, MODEL

PYTEST = ("python", "-m", "pytest", "-p", "otel_claude_agent.pytest_plugin", "-q")
ONLY_THESE_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
TESTS = """
    import contextlib, datetime, os, threading
    import anthropic, pytest

    client = anthropic.Anthropic(base_url="{url}")
    CHANGED = "CHANGED" in os.environ

    def question(text, stamp=""):
        system = [dict(type="text", text=stamp + {handbook!r}, cache_control=dict(type="ephemeral"))]
        return dict(model="{model}", max_tokens=9, system=system, messages=[dict(role="user", content=text)])

    @pytest.mark.claude_tape
    def test_cost(claude_trace):
        for text in "abcd":
            client.messages.create(**question(text, str(datetime.datetime.now()) if CHANGED else ""))
        claude_trace.assert_cost_below(0.02)

    @pytest.mark.claude_tape
    class TestKinds:
        @pytest.mark.asyncio
        @pytest.mark.parametrize("text", ["a/b", "a b"])
        async def test_async(self, claude_trace, text):
            reply = await anthropic.AsyncAnthropic().messages.create(**question(text + "?" * CHANGED))
            assert (reply.content[0].text, claude_trace.summary["modelCalls"]) == (text.upper(), 1)

        def test_thread(self, claude_trace):
            thread = threading.Thread(target=client.messages.create, kwargs=question("thread"))
            thread.start()
            thread.join()
            assert claude_trace.summary["modelCalls"] == 1

    @pytest.mark.claude_tape("named.tape")
    def test_swallowed():
        for _ in range(1 + CHANGED):
            with contextlib.suppress(anthropic.APIError):
                client.messages.create(**question("once"))

    if CHANGED:
        @pytest.mark.claude_tape
        def test_new():
            client.messages.create(**question("new"))

    def test_unmarked():
        assert os.environ["ANTHROPIC_BASE_URL"] == "{url}"
"""


def test_recording_replaying_and_failing(shell, api):
    def pytest(*flags, **variables):
        plugins = ("-p", "pytest_asyncio.plugin", "-p", "xdist.plugin")
        return shell.run(*PYTEST, *plugins, *flags, env=ONLY_THESE_PLUGINS | variables).stdout

    api.responder = lambda request: request.body["messages"][0]["content"].upper()
    shell.write("test_app.py", TESTS.format(url=api.url, handbook=HANDBOOK, model=MODEL))
    recorded = pytest("--claude-record")
    assert "6 passed" in recorded
    assert "test_app.py::test_cost: recorded 4 calls in" in recorded
    assert len(list(shell.folder.glob("tapes/test_app/TestKinds.test_async-a-b-*.tape"))) == 2
    assert (shell.folder / "named.tape").exists()
    sent = len(api.requests)

    del shell.environment["ANTHROPIC_API_KEY"]
    assert "6 passed" in pytest()
    changed = pytest("--numprocesses", "1", CHANGED="1")
    assert "2 failed, 4 passed, 1 error" in changed
    for expected in (
        "which is not below $0.02",
        "A part of system[0] differs from call to call",
        "What filled the bill",
        "calls 1-4 first differ at system[0]",
        "a call is not on the tape",
        "this test has no tape at",
        "test_async[a/b]: call 1 first differs at messages[0].content[0]",
    ):
        assert expected in changed
    assert len(api.requests) == sent


def test_unused_it_imports_nothing_and_changes_nothing(shell):
    source = """
        import os, sys

        def test_plain():
            assert sys.modules.keys().isdisjoint({"opentelemetry", "wrapt", "msgspec", "anthropic"})
            assert os.environ["ANTHROPIC_API_KEY"] == "scripted-key"
    """
    done = shell.run(*PYTEST, shell.write("test_plain.py", source), env=ONLY_THESE_PLUGINS)
    assert (done.returncode, "Claude" in done.stdout) == (0, False), done.stdout


def test_the_example_passes_from_its_tape(shell, api):
    example = Path(__file__).parents[2] / "examples" / "support_bot"
    done = shell.run(*PYTEST, "-p", "no:cacheprovider", example, env=ONLY_THESE_PLUGINS)
    assert "1 passed" in done.stdout
    assert "Claude tapes" not in done.stdout
    assert not api.requests


def test_the_calls_of_child_processes_are_taped_and_counted(shell, api):
    child = f"""
        import httpx, otel_claude_agent

        def ask(text):
            body = dict(model="{MODEL}", max_tokens=9, messages=[dict(role="user", content=text)])
            answer = httpx.post("{api.url}/v1/messages", json=body).json()["content"][0]["text"]
            assert answer == text.upper() and otel_claude_agent.flush()
    """
    test = """
        import multiprocessing, subprocess, sys, pytest
        from child import ask

        @pytest.mark.claude_tape
        def test_children(claude_trace):
            ask("here")
            subprocess.run([sys.executable, "-c", "import child; child.ask('started')"], check=True)
            forked = multiprocessing.get_context("fork").Process(target=ask, args=["forked"])
            forked.start()
            forked.join()
            assert (forked.exitcode, claude_trace.summary["modelCalls"]) == (0, 3)
            assert [event["type"] for event in claude_trace.events] == ["llm_request", "llm_response"] * 3
            claude_trace.assert_cost_below(0.01)
    """
    api.responder = lambda request: request.body["messages"][0]["content"].upper()
    shell.write("child.py", child)
    shell.write("test_children.py", test)
    recorded = shell.run(*PYTEST, "--claude-record", env=ONLY_THESE_PLUGINS)
    assert (recorded.returncode, "recorded 3 calls" in recorded.stdout) == (0, True), recorded.stdout
    replayed = shell.run(*PYTEST, env=ONLY_THESE_PLUGINS)
    assert (replayed.returncode, "Claude tapes" in replayed.stdout) == (0, False), replayed.stdout
    assert len(api.requests) == 3


WITH_SOCKETS_BLOCKED = """
    import asyncio, os, socket
    import httpx, pytest, pytest_socket

    BODY = dict(model="{model}", max_tokens=9, messages=[dict(role="user", content="Hi")])
    URL = "{url}/v1/messages"

    @pytest.fixture
    def blocked_late():
        pytest_socket.disable_socket()

    def assert_all_else_is_blocked():
        with pytest.raises(RuntimeError, match="tried to use socket"), socket.socket() as other:
            other.connect(("127.0.0.1", {port}))

    @pytest.mark.claude_tape("a.tape")
    def test_sync(claude_trace):
        assert httpx.post(URL, json=BODY).json()["content"][0]["text"] == "Fine."
        claude_trace.assert_cost_below(1)
        if "REPLAY" in os.environ:
            assert_all_else_is_blocked()

    if "REPLAY" in os.environ:
        @pytest.mark.claude_tape("a.tape")
        def test_async():
            assert asyncio.run(httpx.AsyncClient().post(URL, json=BODY)).status_code == 200

        @pytest.mark.claude_tape("a.tape")
        def test_a_cost_that_cannot_be_known_is_not_below_any_limit(blocked_late, claude_trace):
            httpx.post(URL, json=dict(BODY, thinking=dict(type="adaptive")))
            with pytest.raises(AssertionError, match="leaves out the effect of the change to thinking"):
                claude_trace.assert_cost_below(1)

        def test_the_block_is_back():
            assert_all_else_is_blocked()

        @pytest.mark.enable_socket
        def test_and_can_be_lifted():
            socket.create_connection(("127.0.0.1", {port})).close()
"""


@pytest.mark.parametrize("block", ["--disable-socket", "--allow-hosts=127.0.0.2"])
def test_a_tape_plays_in_a_suite_that_blocks_sockets(shell, api, block):
    pytest.importorskip("pytest_socket")
    api.script("Fine.")
    shell.write(
        "test_app.py", WITH_SOCKETS_BLOCKED.format(url=api.url, port=api.url.split(":")[2], model=MODEL)
    )
    assert "1 passed" in shell.run(*PYTEST, "--claude-record", env=ONLY_THESE_PLUGINS).stdout
    replayed = shell.run(*PYTEST, "-p", "pytest_socket", block, env=ONLY_THESE_PLUGINS | {"REPLAY": "1"})
    assert ("5 passed" in replayed.stdout, replayed.returncode) == (True, 0), replayed.stdout
