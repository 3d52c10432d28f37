"""Runs the real SDK and CLI against the scripted API, and compares spans with the bill."""

import json
import textwrap
from collections import Counter

import anyio
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    Transport,
    create_sdk_mcp_server,
    query,
    tool,
)
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport

from otel_claude_agent.spans import names
from otel_claude_agent.testing import tool_use
from tests.support.names import plain

MODEL = "claude-sonnet-4-6"
CHAT = f"chat {MODEL}"
SUBAGENT = "invoke_agent general-purpose"
NAP = "mcp__app__nap"


def answer(text):
    return {"content": [{"type": "text", "text": text}]}


@tool("nap", "Sleeps", {"seconds": float})
async def nap(arguments):
    await anyio.sleep(arguments["seconds"])
    return answer("rested")


def options(*tools, **settings):
    tools = tools or (nap,)
    defaults = {
        "model": MODEL,
        "setting_sources": [],
        "mcp_servers": {"app": create_sdk_mcp_server("app", tools=list(tools))},
        "allowed_tools": [] if "can_use_tool" in settings else ["Bash", "mcp__app"],
    }
    return ClaudeAgentOptions(**{**defaults, **settings})


def use_nap(seconds=0.0):
    return tool_use(NAP, {"seconds": seconds})


def delegate(prompt, *, background=False):
    arguments = {"description": "help", "prompt": prompt, "subagent_type": "general-purpose"}
    return tool_use("Agent", {**arguments, "run_in_background": background})


def script_by_prompt(api, **scripts):
    """Each conversation follows the script that its first prompt names, and then repeats its last answer."""

    def respond(request):
        first = json.dumps(request.body["messages"][0])
        script = next(script for name, script in scripts.items() if name in first)
        return script.pop(0) if len(script) > 1 else script[0]

    api.responder = respond


class Relay(Transport):
    """A transport of the program's own, which keeps what it reads."""

    def __init__(self, settings):
        self.inner = SubprocessCLITransport("", settings)
        self.frames = []

    async def connect(self):
        await self.inner.connect()

    async def write(self, data):
        await self.inner.write(data)

    async def read_messages(self):
        async for frame in self.inner.read_messages():
            self.frames.append(frame)
            yield frame

    async def close(self):
        await self.inner.close()

    def is_ready(self):
        return self.inner.is_ready()

    async def end_input(self):
        await self.inner.end_input()


def run_query(prompt="MAIN", settings=None, backend="asyncio"):
    async def main():
        return [message async for message in query(prompt=prompt, options=settings or options())]

    return anyio.run(main, backend=backend)


async def ask(client, prompt="MAIN"):
    await client.query(prompt)
    return [message async for message in client.receive_response()]


def run_client(*prompts, settings=None, backend="asyncio"):
    async def main():
        async with ClaudeSDKClient(settings or options()) as client:
            return [message for prompt in prompts or ["MAIN"] for message in await ask(client, prompt)]

    return anyio.run(main, backend=backend)


def tokens_of_span(span):
    get = span.attributes.get
    counts = (names.INPUT_TOKENS, names.CACHE_READ_TOKENS, names.CACHE_WRITE_TOKENS)
    return (*(get(name, 0) for name in counts), get(names.OUTPUT_TOKENS))


def tokens_of_bill(message):
    usage = message["usage"]
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    return (usage["input_tokens"] + read + written, read, written, usage["output_tokens"])


def assert_exact(spans, billed):
    """Call by call: the same ids, tokens and stop reasons, and no other usage."""
    traced = Counter(
        (span.attributes.get(names.RESPONSE_ID), tokens_of_span(span), span.attributes.get(names.STOP_REASON))
        for span in spans.chats
        if names.INPUT_TOKENS in span.attributes
    )
    assert billed
    assert traced == Counter((each["id"], tokens_of_bill(each), each["stop_reason"]) for each in billed)


def assert_same_sums(spans, billed):
    def sums(rows):
        return [sum(count or 0 for count in column) for column in zip(*rows, strict=True)]

    assert sums(map(tokens_of_span, spans.chats)) == sums(map(tokens_of_bill, billed))


def assert_tree(spans, expected):
    assert plain(spans.tree()) == textwrap.dedent(expected).strip()


def errors(spans):
    failed = [span for span in spans.all if not span.status.is_ok]
    return sorted((plain(span.name), span.attributes[names.ERROR_TYPE]) for span in failed)


def seconds(span):
    return (span.end_time - span.start_time) / 1e9


def named(spans, name):
    [span] = [span for span in spans.all if plain(span.name) == name]
    return span
