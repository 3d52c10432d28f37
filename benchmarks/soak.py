"""100,000 calls from 500 tasks and 32 threads, a quarter of them abandoned, cancelled or failed.

    python -m benchmarks.soak [--calls N] [--trace]

It fails unless every call has exactly one span, under the span that was current when it was made, and is
freed afterwards.
"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import random
import sys
import threading
from collections import Counter
from collections.abc import AsyncIterator, Iterator

import anthropic
import httpx2
import psutil
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

import otel_claude_agent as oca
from otel_claude_agent.core import guard
from otel_claude_agent.core.records import CallRecord
from otel_claude_agent.loopback import streams
from otel_claude_agent.testing import text

TASKS, THREADS, ROUNDS = 500, 32, 5
HEALTHY = ("create", "stream", "helper")
UNHEALTHY = ("closed", "dropped", "cancelled", "rejected", "cut")
ERRORS = {"cancelled": "cancelled", "rejected": "invalid_request_error", "cut": "incomplete_stream"}
USAGE = {"input_tokens": 10, "cache_read_input_tokens": 2000, "output_tokens": 20}
MESSAGE = {
    "id": "msg_soak",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-6",
    "content": [text("An answer that takes a few deltas to give.")],
    "stop_reason": "end_turn",
    "usage": USAGE,
}
FRAMES = [streams.server_sent_event(event) for event in streams.stream_events(MESSAGE)]
REJECTION = {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, kind: str) -> None:
        self._frames = FRAMES[:3] if kind in ("cut", "cancelled") else FRAMES
        self._hangs = kind == "cancelled"

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._frames)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for frame in self._frames:
            await asyncio.sleep(0)
            yield frame
        if self._hangs:
            asyncio.current_task().cancel()
            await asyncio.sleep(60)


def answer(request: httpx2.Request) -> httpx2.Response:
    body = json.loads(request.content)
    kind = body["messages"][0]["content"]
    if kind == "rejected":
        return httpx2.Response(400, json=REJECTION)
    return (
        httpx2.Response(200, stream=Body(kind)) if body.get("stream") else httpx2.Response(200, json=MESSAGE)
    )


class Audit(SpanProcessor):
    """Each call runs under a span of its own, which has to get exactly one child."""

    def __init__(self) -> None:
        self.tracer = trace.get_tracer("soak")
        self.awaited: dict[int, str] = {}
        self.counts: Counter[str] = Counter()
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def call(self, kind: str) -> Iterator[dict]:
        with (
            self.tracer.start_as_current_span("call") as span,
            contextlib.suppress(anthropic.BadRequestError),
        ):
            self.awaited[span.get_span_context().span_id] = kind
            yield {
                "model": MESSAGE["model"],
                "max_tokens": 50,
                "messages": [{"role": "user", "content": kind}],
            }
            if trace.get_current_span() is not span:
                self.counts["leaked contexts"] += 1

    def on_end(self, span: ReadableSpan) -> None:
        if span.name != "call":
            kind = self.awaited.pop(span.parent.span_id, None) if span.parent else None
            is_right = kind is not None and span.attributes.get("error.type") == ERRORS.get(kind)
            with self._lock:
                self.counts["right" if is_right else "wrong or extra"] += 1


def kinds(count: int, seed: int, unhealthy: tuple[str, ...]) -> Iterator[str]:
    chance = random.Random(seed)
    return (chance.choice(unhealthy if chance.random() < 0.25 else HEALTHY) for _ in range(count))


def in_thread(audit: Audit, client: anthropic.Anthropic, count: int, seed: int) -> None:
    for kind in kinds(count, seed, tuple(kind for kind in UNHEALTHY if kind != "cancelled")):
        with audit.call(kind) as request:
            if kind in ("create", "rejected"):
                client.messages.create(**request)
            elif kind in ("helper", "closed"):
                with client.messages.stream(**request) as stream:
                    next(stream) if kind == "closed" else stream.until_done()
            else:
                (next if kind == "dropped" else list)(client.messages.create(**request, stream=True))


async def in_task(audit: Audit, client: anthropic.AsyncAnthropic, count: int, seed: int) -> None:
    for kind in kinds(count, seed, UNHEALTHY):
        with audit.call(kind) as request:
            if kind in ("create", "rejected"):
                await client.messages.create(**request)
            elif kind in ("helper", "closed"):
                async with client.messages.stream(**request) as stream:
                    await (anext(stream) if kind == "closed" else stream.until_done())
            else:
                try:
                    async for _ in await client.messages.create(**request, stream=True):
                        if kind == "dropped":
                            break
                except asyncio.CancelledError:
                    asyncio.current_task().uncancel()


def shares(total: int, workers: int) -> list[int]:
    return [total // workers + (worker < total % workers) for worker in range(workers)]


async def one_round(audit: Audit, calls: int, seed: int) -> None:
    options = {"api_key": "dummy", "base_url": "http://127.0.0.1:1"}
    transport = httpx2.MockTransport(answer)
    client = anthropic.Anthropic(http_client=httpx2.Client(transport=transport), **options)
    async_client = anthropic.AsyncAnthropic(http_client=httpx2.AsyncClient(transport=transport), **options)
    threads = [
        threading.Thread(target=in_thread, args=(audit, client, count, seed + number))
        for number, count in enumerate(shares(calls // 2, THREADS))
    ]
    for thread in threads:
        thread.start()
    counts = enumerate(shares(calls - calls // 2, TASKS))
    await asyncio.gather(*(in_task(audit, async_client, count, seed + number) for number, count in counts))
    for thread in threads:
        thread.join()


def resident_megabytes() -> float:
    return psutil.Process().memory_info().rss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--trace", action="store_true", help="also print the live trace on stderr")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE", "OTEL_"))]:
        del os.environ[name]
    provider, audit = TracerProvider(), Audit()
    provider.add_span_processor(audit)
    trace.set_tracer_provider(provider)
    oca.configure(trace=options.trace)
    print("| Calls | Right spans | Resident MB | Calls still in memory |\n| --: | --: | --: | --: |")
    made = 0
    for number, calls in enumerate(shares(options.calls, ROUNDS)):
        asyncio.run(one_round(audit, calls, number * 1000))
        gc.collect()
        made += calls
        held = sum(type(each) is CallRecord for each in gc.get_objects())
        print(f"| {made:,} | {audit.counts['right']:,} | {resident_megabytes():.1f} | {held:,} |")
    wrong = audit.counts.total() - audit.counts["right"]
    print(f"\nWrong or extra spans and leaked contexts: {wrong}. Calls with no span: {len(audit.awaited)}.")
    sys.exit(audit.counts != {"right": made} or bool(audit.awaited or held or guard.faults))


if __name__ == "__main__":
    main()
