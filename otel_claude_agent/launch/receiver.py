"""What the delivery process does with each thing that a traced process sends."""

from __future__ import annotations

import msgspec

from otel_claude_agent.core.wording import visible
from otel_claude_agent.export.destinations import Destinations
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.launch.tapes import TapeDeck
from otel_claude_agent.spans import names
from otel_claude_agent.spans.gaps import LOST_SPANS, Gap

_LONGEST_NOTICE = 2000


class RunReceiver:
    """Hands steps to the destinations, recordings to the tape, and each notice once to stderr."""

    def __init__(self, destinations: Destinations, deck: TapeDeck | None) -> None:
        self.saw_a_call = False
        self.price_file = destinations.settings.prices
        self._destinations, self._deck = destinations, deck
        self._notices: set[str] = set()
        self._last_resource: dict[str, object] = {}

    def take_step(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        self.saw_a_call |= message.step.scope == names.SCOPE
        self._last_resource = message.step.resource
        self._destinations.take(message, encoded, from_child=from_child)

    def take_recording(self, call: bytes) -> None:
        if self._deck:
            self._deck.take(call)

    def take_notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            self._destinations.stderr.print(visible(text, _LONGEST_NOTICE))

    def note_loss(self) -> None:
        self.add_gap(LOST_SPANS)

    def add_gap(self, gap: Gap) -> None:
        step = gap.as_step(self._destinations.settings.run_id)
        step.resource = self._last_resource  # So that a search of Jaeger for the service finds the gap too.
        self._destinations.send(msgspec.msgpack.encode(Message(Moment.ENDED, step)))
