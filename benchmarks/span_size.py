"""Bytes per span on the wire, in Badger and in OpenSearch: python -m benchmarks.span_size

Needs the programs that .ci/tools installs. A real tool loop runs under `otel-claude run` against the scripted
API, and the requests that it exports are replayed into the Jaeger of each deployment.
"""

import gzip
import http.server
import random
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from pydoc_data.topics import topics

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_claude_agent.testing import Reply, Request, ScriptedAPI, clean_environment, tool_use
from tests.deploy.fleet import fleet_jaeger
from tests.deploy.opensearch import opensearch
from tests.support.jaeger import Jaeger, one_machine_jaeger
from tests.support.servers import REPO, eventually, fetch, fetch_json

RUNS = 500
TOOL_CALLS = 4
WORDS = " ".join(topics.values()).split()
generator = random.Random(0)


def prose(characters: int) -> str:
    """Words with the frequencies of Python's manual, in an order that never repeats."""
    return " ".join(generator.choices(WORDS, k=characters // 3))[:characters]


def run_agents() -> None:
    """Hand-written loops, which send their whole history with every call."""

    def answer(request: Request) -> Reply:
        if len(request.body["messages"]) > 2 * TOOL_CALLS:
            return Reply(prose(1000))
        return Reply(prose(200), tool_use("search", {"query": prose(50)}))

    system = [{"type": "text", "text": prose(8000), "cache_control": {"type": "ephemeral"}}]
    tools = [{"name": "search", "input_schema": {"type": "object"}}]
    with ScriptedAPI(responder=answer) as api, api.client() as client:
        for _ in range(RUNS):
            messages = [{"role": "user", "content": prose(200)}]
            for _ in range(TOOL_CALLS + 1):
                reply = client.messages.create(
                    model="claude-sonnet-4-6", max_tokens=1024, system=system, tools=tools, messages=messages
                )
                if reply.stop_reason == "tool_use":
                    result = {
                        "type": "tool_result",
                        "tool_use_id": reply.content[-1].id,
                        "content": prose(2000),
                    }
                    messages.append({"role": "assistant", "content": reply.content})
                    messages.append({"role": "user", "content": [result]})


def span_count(bodies: list[bytes]) -> int:
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    resources = (resource for request in requests for resource in request.resource_spans)
    return sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)


def exported_requests(folder: Path, flags: list[str]) -> list[bytes]:
    bodies = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        launcher = [sys.executable, "-m", "otel_claude_agent", "run", "--otlp", url, *flags, "--"]
        program = [sys.executable, "-c", "from benchmarks.span_size import run_agents; run_agents()"]
        environment = clean_environment(folder, url, OTEL_EXPORTER_OTLP_COMPRESSION="none")
        subprocess.run(launcher + program, cwd=REPO, env=environment, check=True)
        server.shutdown()
    return bodies


def replay(bodies: list[bytes], jaeger: Jaeger) -> None:
    with grpc.insecure_channel(jaeger.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for body in bodies:
            export(body)


def badger_bytes(bodies: list[bytes], folder: Path) -> int:
    """After a clean stop, which writes out Badger's tables and trims its files."""
    with one_machine_jaeger(folder) as jaeger:
        replay(bodies, jaeger)
    return sum(file.stat().st_size for name in ("keys", "values") for file in (folder / name).iterdir())


def opensearch_bytes(bodies: list[bytes], folder: Path) -> int:
    """With every trace kept, no replica, and the index merged into one segment."""
    with opensearch() as url, fleet_jaeger("collector-1", url, folder, KEEP_OTHERS_PERCENT="100") as jaeger:
        index = f"{url}/jaeger-span-*"
        replay(bodies, jaeger)
        sent = span_count(bodies)
        eventually(lambda: fetch_json(f"{index}/_count")["count"], lambda count: count == sent, seconds=300)
        fetch(f"{index}/_forcemerge", "POST", max_num_segments=1)
        fetch(f"{index}/_refresh", "POST")
        fetch(f"{index}/_flush", "POST")
        return fetch_json(f"{index}/_stats/store")["_all"]["primaries"]["store"]["size_in_bytes"]


def main() -> None:
    print("Bytes per span\n")
    print("| Content | Spans | OTLP | OTLP with gzip | Badger | OpenSearch |\n|---|--:|--:|--:|--:|--:|")
    for label, flags in (("off", []), ("on", ["--capture-content"])):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            bodies = exported_requests(folder, flags)
            totals = (
                sum(map(len, bodies)),
                sum(len(gzip.compress(body)) for body in bodies),
                badger_bytes(bodies, folder),
                opensearch_bytes(bodies, folder),
            )
        spans = span_count(bodies)
        sizes = " | ".join(f"{total / spans:,.0f}" for total in totals)
        print(f"| {label} | {spans:,} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
