"""The programs that are traced. The real SDK gets its answers from memory. Each prints lines of JSON."""

import json
import pickle
import sys
import time
from collections import deque
from typing import Any

import psutil

from benchmarks.overhead.clients import Answer, anthropic_client, as_answer
from benchmarks.overhead.prose import Prose

BATCH_RESULTS = 30_000
LARGE_PROMPTS, LARGE_PROMPT_BYTES = 2000, 200_000
TOOL_CALLS, TOOL_ARGUMENT_BYTES = 400, 2_000_000
_MODEL = "claude-sonnet-4-6"

_answers: deque[Answer] = deque()


def _message(number: int, tokens: int = 50, block: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": _MODEL,
        "content": [block or {"type": "text", "text": "Done."}],
        "stop_reason": "tool_use" if block else "end_turn",
        "usage": {"input_tokens": tokens, "output_tokens": 5},
    }


def _ask(client: Any, prompt: str, reply: dict[str, Any], **more: Any) -> None:
    _answers.append(as_answer(reply))
    client.messages.create(
        model=_MODEL, max_tokens=99, messages=[{"role": "user", "content": prompt}], **more
    )


def given_calls(client: Any) -> None:
    """For each batch on stdin, the CPU microseconds of a call. The first of a batch only warms up."""
    while sys.stdin.buffer.peek(1):
        requests, answers = zip(*map(pickle.loads, pickle.load(sys.stdin.buffer)), strict=True)
        _answers.extend(answer for [answer] in answers)
        client.messages.create(**requests[0])
        start = time.process_time()
        for request in requests[1:]:
            client.messages.create(**request)
        print((time.process_time() - start) * 1e6 / len(requests[1:]), flush=True)


def burst(client: Any) -> None:
    """Prints the time at which it begins to exit."""
    results = (
        {"custom_id": str(number), "result": {"type": "succeeded", "message": _message(number)}}
        for number in range(BATCH_RESULTS)
    )
    url = f"{client.base_url.join('/v1/messages/batches/batch_1/results')}"
    _answers.append(as_answer({"id": "batch_1", "processing_status": "ended", "results_url": url}))
    _answers.append(({"content-type": "application/binary"}, "\n".join(map(json.dumps, results)).encode()))
    for _ in client.messages.batches.results("batch_1"):
        pass
    print(time.time(), flush=True)


def large_prompts(client: Any) -> None:
    prose = Prose(seed=1)
    paragraphs = [prose.characters(LARGE_PROMPT_BYTES // 100) for _ in range(LARGE_PROMPTS // 10 + 100)]
    for number in range(LARGE_PROMPTS):
        prompt = f"Document {number}: " + "".join(paragraphs[number // 10 :][:100])
        _ask(client, prompt, _message(number, len(prompt) // 4))


def large_tool_arguments(client: Any) -> None:
    """Prints how many megabytes it grew by after the first call."""
    import otel_claude_agent as oca

    @oca.traced_tool
    def classify(number: int, document: str) -> None:
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": "label", "input": {"kind": "invoice"}}
        tool = {"name": "label", "input_schema": {"type": "object"}}
        forced = {"type": "tool", "name": "label"}
        _ask(client, document[:200], _message(number, block=call), tools=[tool], tool_choice=forced)

    sizes = []
    for number in range(TOOL_CALLS):
        classify(number, f"{number:09} " * (TOOL_ARGUMENT_BYTES // 10))
        sizes.append(psutil.Process().memory_info().rss)
    print((sizes[-1] - sizes[0]) / 1e6, flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](anthropic_client(_answers, is_async=False, sdk_tracing=True))
