"""Where a test's app runs: the real SDKs against the scripted API, whose cache is the judge."""

import os
from contextlib import ExitStack
from unittest import mock

from otel_claude_agent.analysis.bill import Bill
from otel_claude_agent.cache.fingerprint_secret import KEY_VARIABLE
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.spans import names
from otel_claude_agent.testing import Reply, ScriptedAPI, capture_spans
from otel_claude_agent.wire.messages import read_usage
from tests.support.conversations import KEY, MODEL, tariff_for
from tests.support.wasteful_apps import count_word_pieces


class World(ExitStack):
    def __init__(self):
        super().__init__()
        # The dummy API key is too short to key fingerprints by, and a restart draws a new random secret.
        self.enter_context(mock.patch.dict(os.environ, {KEY_VARIABLE: KEY}))
        self.api = self.enter_context(ScriptedAPI())
        self.api.cache.count_tokens = count_word_pieces
        self.client = self.enter_context(self.api.client())
        self._process = self.enter_context(ExitStack())
        self._captures = []
        self.restart()

    def restart(self):
        """What follows is traced as by another process, which remembers nothing."""
        self._process.close()
        self._captures.append(self._process.enter_context(capture_spans()))

    def wait(self, seconds):
        self.api.advance(seconds)

    def ask(self, reply, model=MODEL, **fields):
        """Returns the answer as a message for the history."""
        self.api.script(Reply(reply, usage={"output_tokens": count_word_pieces(reply)}))
        self.client.messages.create(model=model, max_tokens=2000, **fields)
        return {"role": "assistant", "content": [reply]}

    @property
    def chats(self):
        return [span for capture in self._captures for span in capture.chats]

    def calls(self):
        usages = {message["id"]: read_usage(message["usage"]) for message in self.api.billed}
        return [
            CallRow.of(
                span.attributes,
                span.start_time,
                usages[span.attributes[names.RESPONSE_ID]],
                tariff_for(span.attributes[names.RESPONSE_MODEL]),
                step=step,
            )
            for step, span in enumerate(self.chats, 1)
        ]


def bill_of(app, *arguments):
    with World() as world:
        app(world, *arguments)
        return Bill(world.calls())
