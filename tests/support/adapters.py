import asyncio
import os
import sys
import time
from pathlib import Path

import otel_claude_agent as oca
from otel_claude_agent.testing import Reply, tool_use

MODEL = "claude-sonnet-4-6"
SERVER = str(Path(__file__).with_name("weather_server.py"))
WEATHER = {"weather": {"command": sys.executable, "args": [SERVER]}}


def handbook(tokens):
    return "".join(f"Rule {number:06}: be kind to a reader\n"[:32] for number in range(tokens // 8))


def endless():
    return Reply("and so on, " * 2000, event_delay=0.05)


def silent():
    return Reply("too late", delay=60)


class Recorder(oca.ChatModelListener):
    def __init__(self):
        self.heard = []

    @property
    def kinds(self):
        return [kind for kind, _ in self.heard]

    def of(self, wanted):
        return [record for kind, record in self.heard if kind == wanted]

    def on_request(self, request):
        self.heard.append(("request", request))

    def on_response(self, response):
        self.heard.append(("response", response))

    def on_error(self, error):
        self.heard.append(("error", error))

    def on_tool_call(self, call):
        self.heard.append(("tool_call", call))

    def on_tool_result(self, result):
        self.heard.append(("tool_result", result))


def children(named="claude"):
    """The ids of this process's live children whose command has an argument that ends in `named`."""
    found = set()
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            command = (folder / "cmdline").read_text().split("\0") if parent == os.getpid() else ()
        except OSError:
            continue
        if any(argument.endswith(named) for argument in command):
            found.add(int(folder.name))
    return found


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def offered(request, name):
    """The name under which a request offers the tool. An agent puts its server's in front."""
    return next(tool["name"] for tool in request.body["tools"] if tool["name"].split("__")[-1] == name)


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def tool_results(request):
    every = (block for message in request.body["messages"] for block in blocks(message))
    return [block for block in every if block["type"] == "tool_result"]


def text_of(message):
    return "".join(block.get("text", "") for block in blocks(message))


def uses_tool(name, arguments, *before):
    """A responder that calls the tool, and then answers with its result, less the line that the CLI adds."""

    def respond(request):
        if results := tool_results(request):
            return f"It gave {text_of(results[-1]).splitlines()[0]}"
        return Reply(*before, tool_use(offered(request, name), arguments))

    return respond


def _streamed(model, prompt, **parameters):
    stream = model.stream(prompt, **parameters)
    assert "".join(stream).endswith(stream.reply.text)
    return stream.reply


async def _astreamed(model, prompt, **parameters):
    stream = model.astream(prompt, **parameters)
    assert "".join([piece async for piece in stream]).endswith(stream.reply.text)
    return stream.reply


FORMS = {
    "chat": lambda model, prompt, **parameters: model.chat(prompt, **parameters),
    "stream": _streamed,
    "achat": lambda model, prompt, **parameters: asyncio.run(model.achat(prompt, **parameters)),
    "astream": lambda model, prompt, **parameters: asyncio.run(_astreamed(model, prompt, **parameters)),
}
