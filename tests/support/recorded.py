"""Real API traffic that other projects recorded. `python -m tests.support.recorded` tries the simulator."""

import gzip
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from otel_claude_agent.cache.rules import cacheable_tokens
from otel_claude_agent.cache.simulator import CacheSimulator
from otel_claude_agent.wire.messages import read_usage
from tests.support.books import Books

SHARED = Path(__file__).parents[3] / "shared"
"""A folder beside the checkout, for other projects' files. A clone has none."""
RECORDINGS = SHARED / "recorded" / "calls.jsonl.gz"

needs_recordings = pytest.mark.skipif(not SHARED.exists(), reason="the recordings are not part of a clone")


def recordings():
    """The answered calls of each recording, as (row, body, usage of the first pass, whole usage)."""
    found = defaultdict(list)
    with gzip.open(RECORDINGS, "rt") as lines:
        for row in map(json.loads, lines):
            body = json.loads(row["body"]) if isinstance(row["body"], str) else row["body"]
            if row["status"] == 200 and "messages" in body and (usages := _usages(row.get("response"))):
                model = re.search(r'"model":\s*"([^"]+)"', row["response"])
                body.setdefault("model", model[1] if model else "")
                found[row["repo"], row["path"]].append((row, body, *usages))
    return found


def _usages(response):
    if not response:
        return None
    if response.lstrip().startswith("{"):
        usage = json.loads(response).get("usage")
        return usage and (read_usage(usage),) * 2
    events = [json.loads(line[5:]) for line in response.splitlines() if line.startswith("data: {")]
    first = next((each["message"]["usage"] for each in events if each["type"] == "message_start"), None)
    last = next((each["usage"] for each in events if each["type"] == "message_delta"), {})
    return first and (read_usage(first), read_usage(first | {k: v for k, v in last.items() if v is not None}))


def books_of(calls, whole_usage=False):
    books = Books()
    for row, body, first, whole in calls:
        if not whole_usage:
            first.output_tokens = whole.output_tokens
        books.enter(body, whole if whole_usage else first, betas=row["betas"] or None)
    return books


def predictions():
    """For each marked call of a recording that starts cold: its name, and the real and simulated counts."""
    for (_, path), calls in recordings().items():
        bill, simulator = books_of(calls).bill(), CacheSimulator()
        marked = [call for call in bill.calls if call.sent and call.sent.prompt.breakpoints]
        if marked and not marked[0].sent.read:
            for call in marked:
                sent = call.sent
                scale = sent.scale
                minimum = cacheable_tokens(call.model) / scale
                use = simulator.send(sent.prompt, sent.cache, sent.started_ns, sent.answered_ns, minimum)
                yield f"{path} #{call.step}", (sent.read, sent.cached), (use.read * scale, use.cached * scale)


def is_right(real, simulated):
    """The read and the write, each within 2% of what was cached."""
    return all(abs(one - other) <= 0.02 * real[1] for one, other in zip(real, simulated, strict=True))


if __name__ == "__main__":
    results = list(predictions())
    wrong = [each for each in results if not is_right(*each[1:])]
    print(*wrong, f"{len(results) - len(wrong)} of {len(results)} are right", sep="\n")
