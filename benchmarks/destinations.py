"""CPU that each destination adds to a turn of a tool loop: one model call and one tool call.

python -m benchmarks.destinations
"""

import json
import os
import subprocess
import sys
import tempfile

from otel_claude_agent.testing import clean_environment

SETTINGS = {
    "A provider, with no exporter": {},
    "`--trace`": {"trace": True},
    "`--trace-format json`": {"trace_format": "json"},
    "`--save`": {"save": "run.jsonl"},
    "`--save --capture-content`": {"save": "run.jsonl", "capture_content": True},
}
HISTORIES = (20, 200)
TURNS, ROUNDS = 20, 25


def measure(settings: dict, history: int) -> float:
    """Microseconds a turn: the quickest traced batch less the quickest untraced one."""
    import anthropic
    import httpx2
    from opentelemetry.instrumentation.utils import suppress_instrumentation

    import otel_claude_agent as oca
    from benchmarks.overhead.prose import Prose
    from benchmarks.overhead.stubs import Clock
    from otel_claude_agent.testing import tool_use

    prose, clock = Prose(seed=3), Clock()
    earlier = [
        {"role": ("user", "assistant")[number % 2], "content": prose.text(1, 4)}
        for number in range(history - 1)
    ]
    usage = {"input_tokens": 30, "cache_read_input_tokens": 50 * history, "output_tokens": 40}

    def answer(request: httpx2.Request) -> httpx2.Response:
        content = [tool_use("search", {"query": prose.text(1, 1)})]
        reply = {"id": "msg_1", "model": "claude-sonnet-4-6", "content": content, "stop_reason": "tool_use"}
        return httpx2.Response(200, json={**reply, "usage": usage})

    client = anthropic.Anthropic(http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))
    client._copy_and_prepare = clock.exclude(client._copy_and_prepare)
    client._build_request = clock.exclude(client._build_request)

    def batch() -> float:
        results, started = "Begin.", clock.now_ns()
        for _ in range(TURNS):
            messages = [*earlier, {"role": "user", "content": results}]
            call = client.messages.create(
                model="claude-sonnet-4-6", max_tokens=99, messages=messages
            ).content[0]
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": prose.text(2, 4)}]
        return (clock.now_ns() - started) / TURNS / 1000

    oca.configure(**settings)
    traced, untraced = [], []
    for _ in range(ROUNDS):
        traced.append(batch())
        with suppress_instrumentation():
            untraced.append(batch())
    return min(traced) - min(untraced)


def main() -> None:
    if len(sys.argv) > 1:
        print(measure(*json.loads(sys.argv[1])))
        return
    print("| Destination | " + " | ".join(f"{size} messages" for size in HISTORIES) + " |")
    print("| --- |" + " --: |" * len(HISTORIES))
    for title, settings in SETTINGS.items():
        cells = []
        for history in HISTORIES:
            with tempfile.TemporaryDirectory() as home:
                environment = clean_environment(home, "http://127.0.0.1:1", PYTHONPATH=os.getcwd())
                command = [sys.executable, "-m", __spec__.name, json.dumps([settings, history])]
                output = subprocess.check_output(
                    command, cwd=home, env=environment, stderr=subprocess.DEVNULL
                )
            cells.append(f"{float(output):,.0f} µs")
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
