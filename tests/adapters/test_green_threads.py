"""Under gevent and eventlet, every thread of the adapters is a greenlet in the program's own thread."""

import json
import socket
import textwrap
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.adapters import WEATHER, text_of, uses_tool

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()\n",
    "eventlet": "import eventlet; eventlet.monkey_patch()\n",
}


@pytest.fixture(params=PATCHES)
def run(request, shell):
    pytest.importorskip("greenlet")
    if shell.run("python", "-c", f"import {request.param}").returncode:
        pytest.skip(f"{request.param} is not installed")

    def run(program):
        done = shell.run(
            "python", shell.write("app.py", PATCHES[request.param] + textwrap.dedent(program)), timeout=60
        )
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return run


def echo(request):
    return text_of(request.body["messages"][0])


def test_calls_at_once_and_the_programs_own_event_loop(run, api):
    api.responder = echo
    program = """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor
        import otel_claude_agent as oca

        with oca.AnthropicChatModel(timeout=30) as model:
            with ThreadPoolExecutor(10) as pool:
                print(*pool.map(lambda number: model.chat(str(number)).text, range(10)))
            print(asyncio.run(model.achat("async")).text, *model.stream("streamed"))
    """
    assert run(program).replace(" ", "") == "0123456789\nasyncstreamed\n"


@pytest.mark.parametrize("adapter", ["AnthropicChatModel", "ClaudeAgentChatModel"])
def test_sync_async_and_mcp_tools(run, api, adapter):
    def respond(request):
        name = echo(request).split()[-1]
        return uses_tool(name, {"city": "Oslo"})(request)

    api.responder = respond
    program = f"""
        import asyncio
        import otel_claude_agent as oca

        def blocking(city: str) -> str:
            return f"loop={{asyncio._get_running_loop()}}"

        async def waiting(city: str) -> str:
            return await asyncio.sleep(0.01, city)

        servers = {WEATHER!r}
        with oca.{adapter}("claude-sonnet-4-6", tools=[blocking, waiting], mcp_servers=servers) as model:
            for name in ("blocking", "waiting", "forecast"):
                print(model.chat("Use " + name).text)
    """
    assert run(program) == "It gave loop=None\nIt gave Oslo\nIt gave sun in Oslo\n"


def test_gunicorn_with_an_adapter_that_was_used_before_the_fork(shell, api):
    pytest.importorskip("gunicorn")
    api.responder = echo
    program = """
        import otel_claude_agent as oca

        model = oca.AnthropicChatModel(timeout=30, max_retries=0)
        model.chat("Before")

        def app(request, respond):
            respond("200 OK", [])
            return [model.chat(request["QUERY_STRING"]).text.encode()]
    """
    shell.write("app.py", PATCHES["gevent"] + textwrap.dedent(program))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?"
        command = (
            "gunicorn",
            "-k",
            "gevent",
            "-w",
            2,
            "--preload",
            "-b",
            f"fd://{listener.fileno()}",
            "app:app",
        )
        with shell.start(*command, pass_fds=[listener.fileno()]) as server, ThreadPoolExecutor(10) as pool:
            try:
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                answers = list(
                    pool.map(lambda number: json.load(opener.open(f"{url}{number}", timeout=60)), range(30))
                )
            finally:
                server.terminate()
                log = server.communicate()[1]
    assert (answers, len(api.requests)) == (list(range(30)), 31)
    assert "otel-claude" not in log, log
