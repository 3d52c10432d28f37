"""One subject on one workload: makes the calls that it is given, and times them."""

import asyncio
import logging
import pickle
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from time import process_time_ns

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from benchmarks.overhead import formats
from benchmarks.overhead.clients import CLIENTS, Answer
from benchmarks.overhead.conversations import Exchange, Json
from benchmarks.overhead.evidence import span_gaps
from benchmarks.overhead.subjects import OURS, Subject
from benchmarks.overhead.workloads import Workload


@dataclass(frozen=True)
class Case:
    workload: Workload
    is_async: bool
    content: bool

    def pack(self, exchanges: Iterator[Exchange], count: int) -> list[bytes]:
        """Each call is pickled alone, so that no two share a message or a string."""
        return [pickle.dumps(self.workload.format(next(exchanges))) for _ in range(count)]


class _Emitted(SpanProcessor, logging.Handler):
    """The spans and warnings of one batch. Exporting is no subject's work, so the spans go nowhere."""

    def __init__(self) -> None:
        logging.Handler.__init__(self, logging.WARNING)
        self.spans: list[ReadableSpan] = []
        self.warning: logging.LogRecord | None = None

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)

    def emit(self, record: logging.LogRecord) -> None:
        self.warning = record


class Worker:
    """It instruments the process, so a process has room for one."""

    def __init__(self, subject: Subject, case: Case) -> None:
        self._subject, self._case = subject, case
        self._emitted = _Emitted()
        provider = TracerProvider()
        provider.add_span_processor(self._emitted)
        trace.set_tracer_provider(provider)
        logging.getLogger().addHandler(self._emitted)
        subject.instrument(case.workload.library, content=case.content)
        self._answers: deque[Answer] = deque()
        self._client = CLIENTS[case.workload.library](
            self._answers, is_async=case.is_async, sdk_tracing=subject.sdk_tracing
        )
        self._loop = asyncio.Runner()

    def time(self, calls: list[bytes]) -> float:
        """CPU microseconds for a call. The first is not timed: it warms what other processes left cold."""
        requests = self.expect(calls)
        self.run(requests[:1])
        return self.run(requests[1:]) / len(requests[1:]) / 1000

    def check(self, exchange: Exchange) -> list[str]:
        """What the subject leaves out of this exchange."""
        self.run(self.expect(self._case.pack(iter([exchange]), 1)))
        return span_gaps(
            self._emitted.spans,
            exchange,
            content=self._case.content,
            streamed=self._case.workload.format is formats.streamed,
            ours=self._subject is OURS,
        )

    def expect(self, calls: list[bytes]) -> list[Json]:
        """Queues the answers, and returns the requests."""
        if self._answers:
            raise RuntimeError("A call made fewer requests than its script has replies.")
        requests, answers = zip(*map(pickle.loads, calls), strict=True)
        self._answers.extend(answer for each in answers for answer in each)
        return list(requests)

    def run(self, requests: list[Json]) -> int:
        """CPU nanoseconds for all."""
        self._emitted.spans.clear()
        spent = self._loop.run(self._run_async(requests)) if self._case.is_async else self._run_sync(requests)
        if self._subject is OURS and self._emitted.warning:
            raise RuntimeError(f"Tracing logged a fault: {self._emitted.format(self._emitted.warning)}")
        if self._subject is OURS and len(self._emitted.spans) < len(requests):
            raise RuntimeError(f"{len(requests)} calls gave {len(self._emitted.spans)} spans.")
        return spent

    def _run_sync(self, requests: list[Json]) -> int:
        start = process_time_ns()
        for request in requests:
            self._case.workload.call(self._client, request)
        return process_time_ns() - start

    async def _run_async(self, requests: list[Json]) -> int:
        start = process_time_ns()
        for request in requests:
            await self._case.workload.call_async(self._client, request)
            # The mock transport never waits, so what a call left to the loop would otherwise not be counted.
            await asyncio.sleep(0)
        return process_time_ns() - start
