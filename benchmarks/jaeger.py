"""`report` on the URL of a real Jaeger, beside the same spans in a file: `python -m benchmarks.jaeger`.

Needs the Jaeger that .ci/tools installs. It runs as in jaeger-compose.yaml, with its traces in Badger.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from benchmarks.report import measure, print_table, sizes_asked_for
from tests.support import saved
from tests.support.jaeger import Jaeger, one_machine_jaeger

SERVICE = "shop"
SPANS_IN_A_REQUEST = 1500
MS_APART = 100


def agent_runs(traces: int) -> saved.Saved:
    """Each trace is an agent with two model calls. They end about now, since Jaeger drops old ones."""
    saved.NOON_NS = time.time_ns() - (traces * MS_APART + 60_000) * 10**6
    run = saved.Saved(resource={"service.name": SERVICE})
    for start in range(0, traces * MS_APART, MS_APART):
        agent = run.agent("support", start, start + 2900)
        run.chat(start + 10, start + 500, agent, tokens=(1000, 100))
        run.chat(start + 2400, start + 2800, agent, tokens=(3000, 50))
    return run


def send(run: saved.Saved, jaeger: Jaeger) -> None:
    exporter = OTLPSpanExporter(f"http://{jaeger.http}/v1/traces", timeout=60)
    for start in range(0, len(run.spans), SPANS_IN_A_REQUEST):
        spans = run.spans[start : start + SPANS_IN_A_REQUEST]
        exporter.export(spans)
        jaeger.wait_for_trace(f"{spans[-1].context.trace_id:032x}", 3)


def report_on(folder: Path, traces: int, *source: object) -> str:
    start = time.perf_counter()
    measure(folder, "report", "--json", *source)
    seconds = time.perf_counter() - start
    calls = json.loads((folder / "out").read_text())["summary"]["modelCalls"]
    if calls != 2 * traces:
        sys.exit(f"the report has {calls} calls of {2 * traces}")
    return f"{seconds:.1f} s"


def column(traces: int) -> dict[str, str]:
    run = agent_runs(traces)
    with tempfile.TemporaryDirectory() as scratch, one_machine_jaeger(Path(scratch)) as jaeger:
        folder = Path(scratch)
        send(run, jaeger)
        return {
            "From Jaeger": report_on(folder, traces, f"http://{jaeger.query}", "--service", SERVICE),
            "From a file": report_on(folder, traces, run.write(folder / "run.jsonl")),
        }


if __name__ == "__main__":
    sizes = sizes_asked_for(__doc__, "traces", 1000)
    print_table("`report`, elapsed time", {f"{traces:,} traces": column(traces) for traces in sizes})
