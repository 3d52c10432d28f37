"""What the tests of this folder share."""

import inspect
import json

import anthropic
import pytest

MODEL = "claude-sonnet-4-6"
QUESTION = {"model": MODEL, "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
USAGE = {
    "input_tokens": 10,
    "cache_read_input_tokens": 100,
    "cache_creation_input_tokens": 20,
    "output_tokens": 7,
}

VERSION = tuple(map(int, anthropic.__version__.split(".")[:2]))
needs_native_tracing = pytest.mark.skipif(VERSION < (1, 14), reason="this anthropic does not trace itself")
needs_current_sdk = pytest.mark.skipif(VERSION < (2, 25), reason="this anthropic does not have the feature")


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def inside(manager, use):
    if hasattr(manager, "__aenter__"):
        async with manager as entered:
            return await settled(use(entered))
    with manager as entered:
        return await settled(use(entered))


def only(spans):
    assert len(spans) == 1, [span.name for span in spans]
    return spans[0]


def tokens(span):
    return span.attributes.get("gen_ai.usage.input_tokens"), span.attributes.get("gen_ai.usage.output_tokens")


def error_of(span):
    assert span.status.is_ok == ("error.type" not in span.attributes)
    return span.attributes.get("error.type")


def without_site(span):
    """Its attributes, but for the process and the lines of the test that made it."""
    of_the_site = ("code.", "claude_agent.code.", "process.pid")
    return {name: value for name, value in span.attributes.items() if not name.startswith(of_the_site)}


def json_in(span, name):
    return json.loads(span.attributes[name])
