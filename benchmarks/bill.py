"""Time and peak memory of `report` with its parts and fixes: `python -m benchmarks.bill [CALLS...]`.

The calls are chats of ten turns, each with text of its own, described by the real diagnosis. In the wasteful
run every call has another first line in its system prompt.
"""

import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import msgspec

from benchmarks.cache_miss import HANDBOOK, MARK, MODEL, TOOLS, prose, system, tariff_for
from benchmarks.report import measure
from otel_claude_agent.cache.history import RequestHistory
from otel_claude_agent.core.records import SentRequest
from otel_claude_agent.core.usage import Usage
from otel_claude_agent.spans import names

TURNS = 10
SECOND = 10**9
VALUE_TYPES = {str: "stringValue", int: "intValue", float: "doubleValue"}


def attributes_of_calls(calls: int, is_wasteful: bool):
    history, tariff, filler = RequestHistory(), tariff_for(MODEL), prose("filler", 300)
    messages = []
    for number in range(calls):
        turn = number % TURNS
        messages = [*messages[: 2 * turn], {"role": "user", "content": f"{number} {filler}"}]
        rules = system(f"Request {number}\n" * is_wasteful + HANDBOOK)
        body = msgspec.json.encode({"messages": messages, "system": rules, "tools": TOOLS[:3], **MARK})
        total = 2580 + 160 * turn
        read = 0 if is_wasteful or not number else total - (160 if turn else 80)
        usage = Usage(0, 80, read, total - read)
        sent = SentRequest(body, {}, MODEL, "account", None, number * SECOND, number * SECOND + 1)
        verdict = history.judge(sent, usage, tariff)
        messages.append({"role": "assistant", "content": f"Answer {number} {filler}"})
        yield {
            names.OPERATION: names.CHAT,
            names.PROVIDER: "anthropic",
            names.REQUEST_MODEL: MODEL,
            names.RESPONSE_MODEL: MODEL,
            names.RESPONSE_ID: f"msg_{number:024}",
            names.SERVER_ADDRESS: "api.anthropic.com",
            names.MAX_TOKENS: 1024,
            names.MESSAGE_COUNT: 2 * turn + 1,
            names.STOP_REASON: "end_turn",
            names.SERVICE_TIER: "standard",
            names.INPUT_TOKENS: total,
            names.OUTPUT_TOKENS: 80,
            names.CACHE_READ_TOKENS: read,
            names.CACHE_WRITE_TOKENS: total - read,
            names.COST: tariff.cost(usage),
            names.CACHE_OUTCOME: verdict.outcome,
            names.CACHE_CAUSE: verdict.cause,
            names.CACHE_LOCATION: verdict.location,
            names.CACHE_LOST: verdict.lost_usd,
            names.PROMPT: verdict.prompt,
            "code.file.path": "app.py",
            "code.line.number": 12,
        }


def save(path: Path, calls: int, is_wasteful: bool) -> None:
    with path.open("wb") as file:
        for number, attributes in enumerate(attributes_of_calls(calls, is_wasteful), 1):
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


def main() -> None:
    for calls in map(int, sys.argv[1:] or ["100000"]):
        for is_wasteful in (False, True):
            with tempfile.TemporaryDirectory() as name:
                path = Path(name, "run.jsonl")
                # In another process, since a child's peak memory begins at that of its parent.
                writer = multiprocessing.Process(target=save, args=(path, calls, is_wasteful))
                writer.start()
                writer.join()
                seconds, cpu_seconds, megabytes = measure(path.parent, "report", "--json", path, repeats=1)
                report = json.loads((path.parent / "out").read_text())
                assert (report["summary"]["modelCalls"], len(report["fixes"])) == (calls, is_wasteful)
                label = f"{calls:,} calls, {'wasteful' if is_wasteful else 'healthy'}"
                print(
                    f"{label:28} {seconds:6.1f} s {cpu_seconds:6.1f} s of CPU {megabytes:6.0f} MB", flush=True
                )


if __name__ == "__main__":
    main()
