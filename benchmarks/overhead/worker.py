"""One subject on one workload: makes the calls that it is given, and times them."""

import asyncio
import logging
import os
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from time import process_time_ns, thread_time_ns

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.overhead.clients import CLIENTS, Answer
from benchmarks.overhead.conversations import Exchange, Json
from benchmarks.overhead.evidence import Attributes
from benchmarks.overhead.subjects import OURS, Subject
from benchmarks.overhead.workloads import Workload


@dataclass(frozen=True)
class Case:
    """One row of a table."""

    workload: Workload
    is_async: bool
    content: bool
    is_exported: bool = False
    """Whether spans go to a collector: ours through `run --otlp`, and a peer's through the batch exporter."""

    def pack(self, exchanges: Iterator[Exchange], count: int) -> list[bytes]:
        """Each call is pickled alone, so that no two share a message or a string."""
        return [pickle.dumps(self.workload.format(next(exchanges))) for _ in range(count)]


@dataclass(frozen=True)
class Export:
    """Where one subject's spans go."""

    url: str
    run_variables: Mapping[str, str]
    """They make a process part of the `otel-claude run` that sends ours there."""


class _Emitted(SpanProcessor, logging.Handler):
    """The warnings of one batch, and its spans if they are not exported."""

    def __init__(self) -> None:
        logging.Handler.__init__(self, logging.WARNING)
        self.spans: list[ReadableSpan] = []
        self.warning: logging.LogRecord | None = None

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)

    def emit(self, record: logging.LogRecord) -> None:
        self.warning = record


class Worker:
    """Makes one subject's calls. It instruments the process, so a process has room for one."""

    def __init__(self, subject: Subject, case: Case, export: Export | None = None) -> None:
        self._subject, self._case = subject, case
        self._emitted = _Emitted()
        logging.getLogger().addHandler(self._emitted)
        if export and subject is OURS:
            self._join_run(export)
        else:
            self._instrument(export)
        self._answers: deque[Answer] = deque()
        self._client = CLIENTS[case.workload.library](
            self._answers, is_async=case.is_async, sdk_tracing=subject.sdk_tracing
        )
        self._loop = asyncio.Runner()
        self._flushing_ns = 0

    def _join_run(self, export: Export) -> None:
        """Start as a program under `run` does. A fork, unlike a new Python, has the memory of the others."""
        import otel_claude_agent
        from otel_claude_agent.launch import startup

        os.environ.update(export.run_variables)
        startup.start()
        self._flush = otel_claude_agent.flush

    def _instrument(self, export: Export | None) -> None:
        provider = TracerProvider()
        provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter(f"{export.url}/v1/traces")) if export else self._emitted
        )
        trace.set_tracer_provider(provider)
        self._subject.instrument(self._case.workload.library, content=self._case.content)
        self._flush = provider.force_flush

    def time(self, calls: list[bytes]) -> float:
        """The calling thread's CPU microseconds for a call.

        The first is not timed: it warms what other processes left cold.
        """
        requests = self.expect(calls)
        self.run(requests[:1])
        return self.run(requests[1:]) / len(requests[1:]) / 1000

    def spans_of(self, call: bytes) -> list[Attributes]:
        """Makes one call, and returns those of its spans that were not exported."""
        self.run(self.expect([call]))
        self._flush()
        return [dict(span.attributes or {}) for span in self._emitted.spans]

    def finish_exporting(self) -> int:
        """Exports what is left, and returns the CPU nanoseconds that exporting has taken so far."""
        start = thread_time_ns()
        self._flush()
        self._flushing_ns += thread_time_ns() - start
        other_threads_ns = process_time_ns() - thread_time_ns()
        return other_threads_ns + self._flushing_ns

    def expect(self, calls: list[bytes]) -> list[Json]:
        """Queues the answers, and returns the requests."""
        if self._answers:
            raise RuntimeError("A call made fewer requests than its script has replies.")
        requests, answers = zip(*map(pickle.loads, calls), strict=True)
        self._answers.extend(answer for each in answers for answer in each)
        return list(requests)

    def run(self, requests: list[Json]) -> int:
        """The calling thread's CPU nanoseconds for all."""
        self._emitted.spans.clear()
        spent = self._loop.run(self._run_async(requests)) if self._case.is_async else self._run_sync(requests)
        if self._subject is OURS and self._emitted.warning:
            raise RuntimeError(f"Tracing logged a fault: {self._emitted.format(self._emitted.warning)}")
        return spent

    def _run_sync(self, requests: list[Json]) -> int:
        start = thread_time_ns()
        for request in requests:
            self._case.workload.call(self._client, request)
        return thread_time_ns() - start

    async def _run_async(self, requests: list[Json]) -> int:
        start = thread_time_ns()
        for request in requests:
            await self._case.workload.call_async(self._client, request)
            # The mock transport never waits, so what a call left to the loop would otherwise not be counted.
            await asyncio.sleep(0)
        return thread_time_ns() - start
