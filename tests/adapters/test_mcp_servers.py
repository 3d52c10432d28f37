import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, tool_use
from tests.support.adapters import SERVER, WEATHER, children, offered, tool_results, uses_tool

both_loops = pytest.mark.parametrize("kind", ["api", "agent"])


def test_an_mcp_server_is_started_once_and_gets_each_calls_trace_context(make, api, spans):
    def respond(request):
        just_answered = tool_results(request) and len(api.requests) % 2 == 0
        return (
            uses_tool("trace_context", {})(request)
            if just_answered
            else Reply(tool_use(offered(request, "trace_context")))
        )

    api.responder = respond
    model = make(mcp_servers=WEATHER)
    received, servers = [], set()
    for _ in range(2):
        received.append(json.loads(model.chat("Trace?").text.removeprefix("It gave "))["traceparent"])
        servers |= children(SERVER)
    assert [each.split("-")[1] for each in received] == [
        f"{tool.context.trace_id:032x}" for tool in spans.tools
    ]
    assert len(servers) == 1


@both_loops
def test_an_mcp_server_that_dies_fails_the_call_and_is_started_again(make, api, listener):
    model = make([listener], mcp_servers={"weather": {**WEATHER["weather"], "env": {"SKY": "rain"}}})
    api.responder = uses_tool("crash", {})
    with pytest.raises(oca.McpServerError, match=r"'weather' stopped.*out of memory"):
        model.chat("Crash")
    assert [error.type for error in listener.of("error")] == ["mcp_server_error"]
    api.responder = uses_tool("forecast", {"city": "Oslo"})
    assert model.chat("Weather?").text == "It gave rain in Oslo"
    api.responder = uses_tool("fail", {})
    model.chat("Fail")
    assert tool_results(api.requests[-1])[0]["is_error"]


@both_loops
@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ({"command": "no-such-server"}, "No such file"),
        ({"command": sys.executable, "args": ["-c", "raise SystemExit('no licence')"]}, "no licence"),
        ({"url": "{api}/mcp"}, ""),
        ({"type": "sse", "url": "{api}/sse"}, "404"),
    ],
)
def test_an_mcp_server_that_does_not_start(make, api, listener, server, cause):
    if "url" in server:
        server = {**server, "url": server["url"].format(api=api.url)}
    with pytest.raises(oca.McpServerError, match=f"'broken' did not start.*{cause}"):
        make([listener], mcp_servers={"broken": server}).chat("Hi")
    assert (listener.kinds, api.requests) == (["error"], [])


@pytest.mark.parametrize("kind", ["api"])
def test_an_mcp_server_that_never_answers_is_ended_with_the_adapter(make):
    model = make(
        mcp_servers={
            "mute": {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()", SERVER]}
        }
    )
    with pytest.raises(oca.ChatTimeoutError):
        model.chat("Hi", timeout=0.3)
    model.close()
    assert not children(SERVER)


@pytest.mark.parametrize("kind", ["api"])
@pytest.mark.parametrize(("transport", "path"), [("http", "mcp"), ("sse", "sse")])
def test_an_mcp_server_over_http(make, api, transport, path):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/{path}"
        command = [sys.executable, SERVER, transport, str(listening.fileno())]
        server = subprocess.Popen(command, pass_fds=[listening.fileno()])
    try:
        model = make(mcp_servers={"weather": {"type": transport, "url": url}}, timeout=60)
        api.responder = uses_tool("forecast", {"city": "Oslo"})
        assert model.chat("Weather?").text == "It gave sun in Oslo"
        api.responder = uses_tool("crash", {})
        with pytest.raises(oca.McpServerError, match="stopped"):
            model.chat("Crash")
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("kind", ["api"])
def test_tools_of_the_same_name_are_told_apart(make, api):
    def forecast() -> str:
        return "snow"

    api.script(Reply(tool_use("forecast"), tool_use("weather__forecast", {"city": "Oslo"})), "Done.")
    make(tools=[forecast], mcp_servers=WEATHER).chat("Weather?")
    assert [json.dumps(result["content"]) for result in tool_results(api.requests[1])] == [
        '"snow"',
        '[{"type": "text", "text": "sun in Oslo"}]',
    ]


@both_loops
def test_a_server_that_speaks_only_the_2026_revision_and_fails_without_a_word(make, api):
    pytest.importorskip("mcp.client.client", reason="mcp 1 does not know this revision")
    server = {"command": sys.executable, "args": [str(Path(__file__).with_name("stateless_server.py"))]}
    api.responder = uses_tool("fail", {})
    reply = make(mcp_servers={"new": server}).chat("Fail")
    assert "The tool failed and gave no reason." in reply.text
    assert tool_results(api.requests[-1])[0]["is_error"]
