"""Finds the request behind each of an agent's calls, in its transcript."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from otel_claude_agent.cache.counters import UnseenHistory
from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.recent import Recent
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.integrations.agent_sdk.answers import BlockKey, key_of_block
from otel_claude_agent.integrations.agent_sdk.launch import Launch
from otel_claude_agent.wire.transcript_requests import SavedRequest, SavedRequests, may_tell_of_requests
from otel_claude_agent.wire.transcripts import LATE_NS, GrowingFile

_BLOCKS_KEPT = 256


class AgentRequests:
    """The requests of one agent. `locate` gives the path of its transcript, once that is known."""

    def __init__(self, launch: Launch, locate: Callable[[], Path | None]) -> None:
        self.launch = launch
        self.counters = UnseenHistory()
        """By this the judge relates the calls whose requests are not found."""
        self._are_saved = launch.projects is not None
        self._cache_scope = (*map(str, launch.endpoint), launch.credential)
        self._locate = locate
        self._file: GrowingFile | None = None
        self._saved = SavedRequests()
        self._by_block: Recent[BlockKey | None, SavedRequest | None] = Recent(_BLOCKS_KEPT)
        self._taken: SavedRequest | None = None

    @guarded
    def find(self, block: BlockKey | None, start_ns: int, answered_ns: int) -> SentRequest | None:
        """The request that a block answered. Ask in the order of the calls."""
        if (path := self._locate()) is None:
            return None
        if self._file is None or self._file.path != path:
            self._file, self._saved = GrowingFile(path), SavedRequests()
        if block not in self._by_block:
            self._read_up_to(self._file, block)
        request = self._by_block.get(block)
        # An answer is saved some time after it ends, but its request was saved while it ran.
        latest = self._saved.unanswered
        if block not in self._by_block and latest and latest.started_ns >= start_ns - LATE_NS:
            request = None if latest is self._taken else latest
        if request is None:
            return None
        self._taken = request
        return request.as_sent(answered_ns, self._cache_scope, self.launch.credential)

    def may_yet_have(self, block: BlockKey | None) -> bool:
        """Once the answer is saved, nothing more will come for it."""
        return self._are_saved and block not in self._by_block

    def _read_up_to(self, file: GrowingFile, block: BlockKey | None) -> None:
        for row in file.new_rows(may_tell_of_requests):
            request = self._saved.add(row)
            if row.get("type") == "assistant" and (saved_block := key_of_block(row)):
                self._by_block.put(saved_block, request)
                if saved_block == block:
                    self._are_saved = "requestRef" in row  # An older CLI saves no requests.
                    return
