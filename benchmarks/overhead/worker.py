"""One subject in one mode, in its own environment: times batches of calls as the driver asks for them.

Requests and answers are JSON lines on stdin and stdout.
"""

import asyncio
import cProfile
import gc
import io
import json
import pstats
import sys
from time import process_time
from typing import Any

from benchmarks.overhead.evidence import NO_SPANS, Telemetry, span_gaps
from benchmarks.overhead.patches import Patches
from benchmarks.overhead.plan import MODES, STYLES, Mode
from benchmarks.overhead.stubs import Clock, install_stubs
from benchmarks.overhead.subjects import CONTROL, OURS, SUBJECTS, Subject
from benchmarks.overhead.wire import Wire
from benchmarks.overhead.workloads import WORKLOADS

_WARM_UP_SECONDS = 0.1
_BATCH_SECONDS = 0.008
_PROFILED_CALLS = 500


class Worker:
    def __init__(self, subject: Subject, mode: Mode, *, whole_sdk: bool) -> None:
        self._subject, self._mode = subject, mode
        self._telemetry, self._wire, self._clock = Telemetry(mode), Wire(), Clock()
        self._loop = asyncio.Runner()
        self._next_request = self._clock.exclude(self._queue_exchange)
        if not whole_sdk:
            install_stubs(self._clock, self._wire)
        self._clients = {
            (style, traced): self._wire.client(style, sdk_tracing=traced and subject.sdk_tracing)
            for style in STYLES
            for traced in (False, True)
        }
        # The SDK imports parts of itself on first use, and patches are only found in what is loaded.
        for name in ("small", "tools"):
            self._workload, self._style = WORKLOADS[name], "sync"
            self._run(1, traced=False)
        self._patches = Patches(subject.instrument)

    def begin(self, workload: str, style: str) -> dict[str, Any]:
        """Brings a workload to steady state, and says what the subject leaves out of it."""
        self._workload, self._style = WORKLOADS[workload], style
        self._patches.switch(on=True)
        self._run(2, traced=True)
        start, calls = process_time(), 0
        while process_time() - start < _WARM_UP_SECONDS:
            self._run(1, traced=True)
            calls += 1
        self._batch_calls = max(1, round(calls * _BATCH_SECONDS / _WARM_UP_SECONDS))
        gaps = self._check()
        # A full collection of everything imported would land in one batch at random.
        gc.freeze()
        return {"gaps": gaps, "valid": NO_SPANS not in gaps}

    def turn(self, traced_first: bool) -> tuple[float, float]:
        """CPU microseconds per call without the subject and with it."""
        times = {traced: self._batch(traced=traced) for traced in (traced_first, not traced_first)}
        if self._subject is OURS and (record := self._telemetry.warning):
            raise RuntimeError(f"Tracing logged a fault: {self._telemetry.format(record)}")
        return times[False], times[True]

    def profile(self) -> str:
        self._patches.switch(on=True)
        with cProfile.Profile(builtins=False) as profile:
            self._run(_PROFILED_CALLS, traced=True)
        text = io.StringIO()
        stats = pstats.Stats(profile, stream=text).sort_stats("tottime")
        stats.print_stats("otel_claude_agent|opentelemetry|openinference|wrapt|_tracing", 40)
        return f"{_PROFILED_CALLS} calls\n{text.getvalue()}"

    def _check(self) -> list[str]:
        telemetry = self._telemetry
        if self._mode.metrics:
            telemetry.take_metrics()
        spans = telemetry.kept = []
        self._run(1, traced=True)
        telemetry.kept = None
        self._spans_per_call = len(spans)
        if self._subject is CONTROL:
            return []
        gaps = span_gaps(spans, self._exchange, self._mode, ours=self._subject is OURS)
        if self._mode.metrics and not telemetry.take_metrics():
            gaps.append("no metrics")
        return gaps

    def _batch(self, *, traced: bool) -> float:
        self._patches.switch(on=traced)
        self._run(1, traced=traced)  # Warms the caches that the switch and the other processes emptied.
        self._telemetry.span_count = 0
        elapsed_ns = self._run(self._batch_calls, traced=traced)
        expected = self._batch_calls * self._spans_per_call if traced else 0
        if self._telemetry.span_count != expected:
            raise RuntimeError(f"A batch emitted {self._telemetry.span_count} spans, not {expected}.")
        return elapsed_ns / self._batch_calls / 1000

    def _queue_exchange(self) -> dict[str, Any]:
        self._exchange = self._workload.exchange()
        self._wire.expect(self._exchange)
        return self._exchange.request

    def _run(self, calls: int, *, traced: bool) -> int:
        client = self._clients[self._style, traced]
        if self._style == "async":
            return self._loop.run(self._arun(calls, client))
        start = self._clock.now_ns()
        for _ in range(calls):
            self._workload.call(client, self._next_request())
        return self._clock.now_ns() - start

    async def _arun(self, calls: int, client: Any) -> int:
        start = self._clock.now_ns()
        for _ in range(calls):
            await self._workload.acall(client, self._next_request())
            # The mock transport never waits, so what a call left to the loop would otherwise not be counted.
            await asyncio.sleep(0)
        return self._clock.now_ns() - start


def main() -> None:
    subject, mode, depth = sys.argv[1:]
    worker = Worker(SUBJECTS[subject], MODES[mode], whole_sdk=depth == "whole")
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)


if __name__ == "__main__":
    main()
