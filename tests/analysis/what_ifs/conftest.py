"""Runs an app on the real SDK against a fresh scripted API, and reports on its saved spans."""

import itertools
import math
from types import SimpleNamespace

import pytest

from otel_claude_agent.testing import ScriptedAPI, capture_spans
from otel_claude_agent.testing.prompt_cache import count_tokens
from tests.support.conversations import MODEL
from tests.support.saved import otlp_line

LARGEST_IMAGE_PIXELS = 1_150_000


def count_with_images(block):
    """An image's data is its width and height. The API shrinks a large one, and bills 750 pixels a token."""
    content = block.get("content")
    if block.get("type") == "tool_result" and isinstance(content, list):
        return sum(map(count_with_images, content))
    if block.get("type") == "image":
        width, height, _ = map(int, block["source"]["data"].split("x"))
        return math.ceil(min(width * height, LARGEST_IMAGE_PIXELS) / 750)
    return count_tokens(block)


class World:
    def __init__(self, api, client, spans):
        self.api, self.client, self.spans = api, client, spans

    def ask(self, reply, content, model=MODEL, **fields):
        """`content` is a question, or a whole history. Returns the answer as a message."""
        self.api.script(reply)
        messages = [{"role": "user", "content": content}] if isinstance(content, str) else content
        self.client.messages.create(model=model, max_tokens=4000, messages=messages, **fields)
        return {"role": "assistant", "content": self.api.billed[-1]["content"]}


@pytest.fixture
def played(tmp_path, report, monkeypatch):
    numbers = itertools.count()

    def play(app, *arguments, minimum=1024, **options):
        api = ScriptedAPI(minimum_cached_tokens=minimum, count_tokens=count_with_images)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        with api, api.client(max_retries=0) as client, capture_spans() as spans:
            app(World(api, client, spans), *arguments, **options)
        file = tmp_path / f"run{next(numbers)}.jsonl"
        file.write_text(otlp_line(spans.all))
        found = report(file)
        what_ifs = {each["kind"]: each for each in found["whatIfs"]}
        return SimpleNamespace(file=file, json=found, what_ifs=what_ifs, cost=found["summary"]["costUsd"])

    return play
