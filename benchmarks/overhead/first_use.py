"""Run in a fresh process: prints the CPU ms that a subject takes to instrument, and then the first call."""

import gc
import json
import sys
from time import process_time

from benchmarks.overhead.conversations import small
from benchmarks.overhead.evidence import Telemetry
from benchmarks.overhead.plan import MODES
from benchmarks.overhead.subjects import CONTROL, SUBJECTS
from benchmarks.overhead.wire import Wire


def main() -> None:
    subject = SUBJECTS[sys.argv[1]]
    telemetry, wire, exchange = Telemetry(MODES["plain"]), Wire(), small()
    wire.expect(exchange)
    # Otherwise a full collection of what `anthropic` imported falls on some subjects and not on others.
    gc.collect()
    gc.freeze()
    start = process_time()
    subject.instrument()
    instrumented = process_time()
    wire.client("sync", sdk_tracing=subject.sdk_tracing).messages.create(**exchange.request)
    called = process_time()
    if telemetry.span_count != (subject is not CONTROL):
        raise RuntimeError(f"The first call emitted {telemetry.span_count} spans.")
    print(json.dumps([(instrumented - start) * 1000, (called - start) * 1000]))


if __name__ == "__main__":
    main()
