"""CPU time and peak memory of `report` with its parts and fixes: `python -m benchmarks.bill [CALLS...]`.

A made-up service has 30 lines that call the model, each with its own prompt and tools, and 50 conversations
open at a time. A third of the lines are healthy, a third put the time in the system prompt, and a third mark
nothing. Every message is new, and the real describer and judge see each prompt.
"""

import json
import multiprocessing
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.cache_miss import MARK, MODEL, TOOLS, prose, system, tariff_for
from benchmarks.report import measure, megabytes, print_table, sizes_asked_for
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names
from tests.support.conversations import Worker

LINES, OPEN_CONVERSATIONS = 30, 50
HEALTHY, TIMED, UNMARKED = range(3)
SECOND = 10**9
VALUE_TYPES = {str: "stringValue", int: "intValue", float: "doubleValue"}
RULES = [prose(("rules", line), 6000 + 300 * line) for line in range(LINES)]
FILLER = prose("filler", 3000)


class Conversation:
    def __init__(self, generator: random.Random) -> None:
        self.line = int(generator.triangular(0, LINES, 0))
        self.turns_left = 1 + int(generator.expovariate(1 / 7))
        self.messages: list[dict] = []
        self.cached = 0
        self._generator = generator

    def say(self, role: str, number: int) -> None:
        text = f"{number} {FILLER[: 40 + int(self._generator.expovariate(1 / 300))]}"
        self.messages.append({"role": role, "content": text})

    def request(self, number: int) -> tuple[bytes, Usage]:
        self.say("user", number)
        habit, rules = self.line % 3, RULES[self.line]
        fields = {"tools": TOOLS[: self.line % 5], "messages": self.messages}
        if habit == UNMARKED:
            fields["system"] = rules
        else:
            fields |= {"system": system(f"Time {number}\n" * (habit == TIMED) + rules), **MARK}
        body = msgspec.json.encode(fields)
        total, output = len(body) // 4, 80
        if habit == UNMARKED:
            return body, Usage(total, output)
        opening = total - len(msgspec.json.encode(self.messages)) // 4
        read, self.cached = (self.cached or opening) * (habit == HEALTHY), total
        return body, Usage(0, output, read, total - read)


def attributes_of_calls(calls: int) -> Iterator[dict]:
    worker, tariff, generator = Worker(), tariff_for(MODEL), random.Random(0)
    conversations = [Conversation(generator) for _ in range(OPEN_CONVERSATIONS)]
    for number in range(calls):
        conversation = conversations[slot := generator.randrange(OPEN_CONVERSATIONS)]
        body, usage = conversation.request(number)
        sent = SentRequest(body, {}, MODEL, "account", None, number * SECOND, number * SECOND + 1)
        verdict = worker.judge(sent, usage)
        yield {
            names.OPERATION: names.CHAT,
            names.PROVIDER: "anthropic",
            names.REQUEST_MODEL: MODEL,
            names.RESPONSE_MODEL: MODEL,
            names.RESPONSE_ID: f"msg_{number:024}",
            names.SERVER_ADDRESS: "api.anthropic.com",
            names.MAX_TOKENS: 1024,
            names.MESSAGE_COUNT: len(conversation.messages),
            names.STOP_REASON: "end_turn",
            names.SERVICE_TIER: "standard",
            names.INPUT_TOKENS: usage.input_tokens,
            names.OUTPUT_TOKENS: usage.output_tokens,
            names.CACHE_READ_TOKENS: usage.cache_read_tokens,
            names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
            names.COST: tariff.cost(usage),
            names.CACHE_OUTCOME: verdict.outcome.value,
            names.CACHE_CAUSE: verdict.cause and verdict.cause.value,
            names.CACHE_LOCATION: verdict.location,
            names.CACHE_LOST: verdict.lost_usd,
            names.PROMPT: verdict.prompt,
            names.CODE_FILE: "app.py",
            names.CODE_LINE: conversation.line + 1,
        }
        conversation.say("assistant", number)
        conversation.turns_left -= 1
        if not conversation.turns_left:
            conversations[slot] = Conversation(generator)


def save(path: Path, calls: int) -> None:
    with path.open("wb") as file:
        for number, attributes in enumerate(attributes_of_calls(calls), 1):
            start = (1_800_000_000 + number) * SECOND
            span = {
                "traceId": f"{number:032x}",
                "spanId": f"{number:016x}",
                "name": f"chat {MODEL}",
                "kind": 3,
                "startTimeUnixNano": str(start),
                "endTimeUnixNano": str(start + SECOND // 2),
                "attributes": [
                    {
                        "key": key,
                        "value": {VALUE_TYPES[type(value)]: str(value) if type(value) is int else value},
                    }
                    for key, value in attributes.items()
                    if value is not None
                ],
            }
            scope = {"scope": {"name": names.SCOPE}, "spans": [span]}
            file.write(msgspec.json.encode({"resourceSpans": [{"scopeSpans": [scope]}]}) + b"\n")


def column(folder: Path, calls: int) -> dict[str, str]:
    path = folder / "run.jsonl"
    # In another process, since a child's peak memory begins at that of its parent.
    writer = multiprocessing.Process(target=save, args=(path, calls))
    writer.start()
    writer.join()
    step, cell = (
        measure(folder, "show", path, "--step", calls // 2),
        measure(folder, "report", "--json", path),
    )
    report = json.loads((folder / "out").read_text())
    if report["summary"]["modelCalls"] != calls or not report["fixes"]:
        sys.exit(f"the report is wrong: {report['summary']}, {report['fixes']}")
    return {"The file": megabytes(path), "`report --json`": cell, "`show --step`": step}


def main() -> None:
    sizes = sizes_asked_for(__doc__, "calls", 10_000)
    with tempfile.TemporaryDirectory() as scratch:
        columns = {f"{calls:,} calls": column(Path(scratch), calls) for calls in sizes}
    print_table("CPU time, peak memory", columns)


if __name__ == "__main__":
    main()
