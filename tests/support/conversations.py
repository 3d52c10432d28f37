"""Requests for the cache judge, billed by the scripted API's cache on a clock that tests move."""

import json
import random
from functools import lru_cache
from unittest import mock

from otel_claude_agent.cache.assessor import assess
from otel_claude_agent.cache.describer import PromptDescriber
from otel_claude_agent.cache.judge import CacheJudge
from otel_claude_agent.core.records import CallRecord, ModelRequest, ModelResponse, SentRequest
from otel_claude_agent.pricing.prices import Prices
from otel_claude_agent.testing import prompt_cache
from otel_claude_agent.wire.messages import read_usage

PRICES = Prices()
tariff_for = PRICES.tariff_for

KEY = "a-dummy-key-as-long-as-a-real-one"
MODEL = "claude-sonnet-4-6"
MARK = {"cache_control": {"type": "ephemeral"}}
MARK_1H = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
WORDS = ["order", "refund", "ship", "policy", "the", "a", "customer", "must", "never", "within", "days", "of"]


@lru_cache(1024)
def prose(seed, tokens):
    """Text that the scripted API counts as exactly this many tokens."""
    return " ".join(random.Random(str(seed)).choices(WORDS, k=tokens * 2))[: tokens * 4].ljust(
        tokens * 4, "."
    )


HANDBOOK = prose("handbook", 3000)


def text(words, mark=None):
    return {"type": "text", "text": words, **(mark or {})}


def tool(name, tokens=50):
    return {"name": name, "description": prose(name, tokens), "input_schema": {"type": "object"}}


def turns(*texts, mark=None):
    """Alternating user and assistant messages. Only the last is a block, and only if it is marked."""
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": words} for index, words in enumerate(texts)]
    if mark:
        messages[-1]["content"] = [text(texts[-1], mark)]
    return messages


def story(seed, count, tokens=100):
    return [prose((seed, index), tokens) for index in range(count)]


class Worker:
    """A process that describes its own calls. Several may share a judge, as they do under `run`."""

    def __init__(self, judge=None):
        self.describer, self.cache_judge = PromptDescriber(), judge or CacheJudge()

    def judge(self, request, usage, **answer):
        response = ModelResponse(usage=usage, **answer)
        call = CallRecord(ModelRequest(request.model, request.params), response, request)
        assess(call, self.describer.describe(request, response), PRICES, self.cache_judge)
        return response.cache


class Bench:
    def __init__(self):
        self.worker = Worker()
        self.cache = prompt_cache.PromptCache(1024)
        self.seconds = 1000.0

    def start(self, messages, *, model=MODEL, scope="workspace", betas=None, takes=0.5, **fields):
        """Bill a request now. The result is what `finish` judges."""
        params = {"max_tokens": 100, "messages": messages, "model": model, **fields}
        body = json.dumps(params, ensure_ascii=False, separators=(",", ":")).encode()
        with mock.patch.object(prompt_cache.time, "monotonic", return_value=self.seconds):
            usage = read_usage(self.cache.bill(params, f"{scope} {betas}", takes))
        started, answered = int(self.seconds * 1e9), int((self.seconds + takes) * 1e9)
        return SentRequest(body, params, model, scope, betas, started, answered, credential=KEY), usage

    def finish(self, call, **answer):
        return self.worker.judge(*call, **answer)

    def send(self, messages, **fields):
        call = self.start(messages, **fields)
        self.seconds += 1
        return self.finish(call)


def named(verdict):
    return verdict.outcome, verdict.cause, verdict.location
