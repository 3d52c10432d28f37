"""Calls judged and billed with no SDK between, on a clock that tests move."""

import json
from unittest import mock

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.analysis.fixes import search_fixes
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.spans import names
from otel_claude_agent.testing import prompt_cache
from otel_claude_agent.wire.messages import read_usage
from tests.support.conversations import KEY, MODEL, Worker, tariff_for


class Books:
    def __init__(self, count_tokens=prompt_cache.count_tokens):
        self.worker = Worker()
        self.cache = prompt_cache.PromptCache(1024, count_tokens)
        self.seconds = 1000.0
        self.account = KEY
        self.attributes = {}
        self.calls = []
        self.verdicts = []

    def restart(self):
        self.worker = Worker()

    def wait(self, seconds):
        self.seconds += seconds

    def ask(self, reply, messages, **fields):
        self.send(messages, [reply], **fields)
        return {"role": "assistant", "content": [reply]}

    def send(self, messages, reply=(), site="app.py:1", **fields):
        """Bill a request by the scripted API's cache."""
        body = {"max_tokens": 100, "messages": messages, "model": MODEL, **fields}
        with mock.patch.object(prompt_cache.time, "monotonic", return_value=self.seconds):
            usage = read_usage(self.cache.bill(body, self.account, 0.5))
        usage.output_tokens = sum(map(self.cache.count_tokens, reply))
        return self.enter(body, usage, site=site)

    def enter(self, body, usage, betas=None, site="app.py:1", **answer):
        started, model = int(self.seconds * 1e9), body["model"]
        self.seconds += 1
        sent = SentRequest(
            json.dumps(body).encode(), body, model, self.account, betas, started, started + 10**9 // 2
        )
        sent.credential = self.account
        tariff = tariff_for(model)
        verdict = self.worker.judge(sent, usage, **answer)
        attributes = {
            names.REQUEST_MODEL: model,
            names.COST: tariff and tariff.cost(usage),
            names.PROMPT: verdict.prompt,
            names.CACHE_CAUSE: verdict.cause and verdict.cause.value,
            names.CACHE_LOST: verdict.lost_usd,
            **self.attributes,
        }
        self.calls.append(CallRow.of(attributes, started, usage, tariff, site=site, step=len(self.calls) + 1))
        self.verdicts.append(verdict)
        return verdict

    def bill(self):
        return Bill(self.calls)


def find_fixes(bill):
    return search_fixes(bill).fixes
