"""The requests and answers that the Claude CLI writes to a folder when it is asked to.

They have the calls that its transcripts lack: compactions, a tool's own calls, and refused attempts.
"""

from __future__ import annotations

import contextlib
import json
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.replay.recording import Json, Recording, blocks_of, storable_json, usage_as_json
from otel_claude_agent.wire.messages import read_usage

_SLACK_MS = 1000


def environment_for(folder: str) -> dict[str, str]:
    """The variables that make the CLI write its bodies to this folder."""
    return {"OTEL_LOG_RAW_API_BODIES": f"file:{folder}"}


class AgentBodies:
    """The bodies in one such folder, once the agents that wrote them have ended."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._answered: list[Json] = []
        with contextlib.suppress(OSError):
            lines = (folder / "index.jsonl").read_bytes().splitlines()
            self._answered = [dict(row) for line in lines if (row := fields_of(_parse(line)))]
        # The CLI names an answer's file after its request id, and a gateway may give every request the same.
        uses = Counter(str(row.get("response_file")) for row in self._answered)
        self._intact = [row for row in self._answered if uses[str(row.get("response_file"))] == 1]
        self.overwritten_answers = len(self._answered) - len(self._intact)

    def paired_with(self, heard: list[Recording]) -> Iterator[tuple[Recording, Recording | None]]:
        """Each call that the CLI saved, with the same one as the tracing heard it, if it did."""
        saved = list(self._answered_calls())
        ids = Counter(fields_of(call.answer).get("id") for call in saved)

        def key_of(call: Recording) -> tuple[object, int]:
            answer_id = fields_of(call.answer).get("id")
            # A gateway may give every answer one id. Then the size of the prompt tells them apart.
            return answer_id, read_usage(call.usage or {}).input_tokens if ids[answer_id] > 1 else 0

        unpaired: defaultdict[object, deque[Recording]] = defaultdict(deque)
        for call in heard:
            unpaired[key_of(call)].append(call)
        for call in saved:
            alike = unpaired[key_of(call)]
            yield call, alike.popleft() if alike else None

    def _answered_calls(self) -> Iterator[Recording]:
        """The calls that got an answer. The CLI leaves out the text of the model's thinking."""
        for row in self._intact:
            with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
                request_file = self._folder / row["request_file"]
                answer = json.loads((self._folder / row["response_file"]).read_bytes())
                ended_ms = round(datetime.fromisoformat(row["timestamp"]).timestamp() * 1000)
                usage = usage_as_json(read_usage(answer.pop("usage")))
                yield Recording(
                    started_ms=min(_written_ms(request_file), ended_ms),
                    answered_ms=ended_ms,
                    ended_ms=ended_ms,
                    by_agent=True,
                    usage=usage,
                    answer={**answer, "content": blocks_of(answer["content"])},
                    request=_request_in(request_file),
                )

    def unanswered_request(self, call: Recording) -> Json:
        """The first request during that call which got no whole answer, or else an empty one."""
        answered = {row.get("request_file") for row in self._answered}
        files = [file for file in self._folder.glob("*.request.json") if file.name not in answered]
        during = [file for file in files if call.started_ms <= _written_ms(file) <= call.ended_ms + _SLACK_MS]
        return _request_in(min(during, key=_written_ms)) if during else {}


def _request_in(file: Path) -> Json:
    return dict(fields_of(_parse(file.read_bytes())))


def _parse(text: bytes) -> Any:
    try:
        return storable_json(text)
    except (ValueError, RecursionError):
        return None


def _written_ms(file: Path) -> int:
    return file.stat().st_mtime_ns // 1_000_000
