import json
import signal
import time
import urllib.request
import venv

import pytest

from tests.support.programs import saved_chats, saved_spans, write_app


@pytest.fixture(autouse=True)
def always_answer(api):
    api.responder = lambda request: "Hi"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_workers(shell, collector, method):
    program = f"""
        import multiprocessing, signal

        def work(_):
            ask(messages=[{{"role": "user", "content": "word " * 30_000}}])

        if __name__ == "__main__":
            ask()
            context = multiprocessing.get_context("{method}")
            with context.Pool(3, signal.signal, (2, signal.SIG_IGN)) as pool:
                pool.map(work, range(30), 1)
            worker = context.Process(target=ask)
            worker.start()
            worker.join()
    """
    write_app(shell, program)

    flags = ["-t", "--capture-content", "--save", "run.jsonl", "--otlp", collector.url]
    result = shell.otel_claude("run", *flags, "python", "app.py")

    assert len({span["spanId"] for span in saved_spans(shell)}) == len(collector.spans) == 32
    assert (result.stderr.count("LLM response"), result.stderr.count("Trace summary")) == (32, 1)
    assert "Trace summary: 32 model calls" in result.stderr


def test_the_metrics_of_forked_workers_add_up(shell, api, collector):
    from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

    write_app(shell, "ask()\nif os.fork() == 0:\n    ask()\n    os._exit(0)\nos.wait()")
    shell.otel_claude("run", "--metrics", "--otlp", collector.url, "python", "app.py")

    sent = [
        ExportMetricsServiceRequest.FromString(body).resource_metrics[0]
        for body in collector.bodies["/v1/metrics"]
    ]
    durations = [
        m for each in sent for m in each.scope_metrics[0].metrics if m.name.endswith("inference.duration")
    ]
    assert [metric.histogram.data_points[0].count for metric in durations] == [2]


def test_children_are_traced_and_captured_output_stays_clean(shell):
    venv.create(shell.folder / "other")
    write_app(shell, "ask()", "child.py")
    program = """
        import subprocess, sys
        for command in ([sys.executable, "child.py"], ["python", "-c", ""], ["other/bin/python", "-c", ""]):
            assert subprocess.run(command, capture_output=True, check=True).stderr == b""
            subprocess.run(command, check=True)
    """
    shell.write("app.py", program)

    result = shell.otel_claude("run", "-t", "--save", "run.jsonl", "python", "app.py")

    assert (result.returncode, len(saved_spans(shell))) == (0, 2)
    assert [line.split()[2] for line in result.stderr.splitlines() if line] == ["LLM", "LLM", "2"]


def test_a_shell_script_gets_one_json_trace(shell):
    write_app(shell, "ask()")
    script = "python app.py; python app.py; exit 5"
    result = shell.otel_claude("run", "--trace-format=json", "sh", "-c", script)

    assert (result.returncode, len(json.loads(result.stderr)["trace"]["events"])) == (5, 4)


def test_traceparent_in_the_environment(shell):
    write_app(shell, "import threading; ask(); threading.Thread(target=ask).start()")
    trace_id, span_id = "ab" * 16, "cd" * 8
    shell.otel_claude(
        "run", "--save", "run.jsonl", "python", "app.py", env={"TRACEPARENT": f"00-{trace_id}-{span_id}-01"}
    )
    assert [(span["traceId"], span["parentSpanId"]) for span in saved_spans(shell)] == [
        (trace_id, span_id)
    ] * 2


SERVER = """
from fastapi import FastAPI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

app = FastAPI()
FastAPIInstrumentor.instrument_app(app)

@app.get("/")
def home():
    return ask().content[0].text

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [home().encode()]
"""
SERVERS = {
    "uvicorn": "uvicorn --host 127.0.0.1 --port {port} app:app",
    "uvicorn workers": "uvicorn --port {port} --workers 2 --timeout-worker-healthcheck 60 app:app",
    "gunicorn": "gunicorn --bind 127.0.0.1:{port} --workers 2 app:wsgi",
    "gunicorn preloaded": "gunicorn --bind 127.0.0.1:{port} --workers 2 --preload app:wsgi",
}


def get(port):
    for _ in range(600):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}"
            ) as page:
                return page.read()
        except OSError:
            time.sleep(0.1)
    raise TimeoutError


@pytest.mark.parametrize("server", SERVERS)
def test_server_workers_deliver_when_stopped(shell, collector, port, server):
    pytest.importorskip("opentelemetry.instrumentation.fastapi")
    write_app(shell, SERVER)
    command = SERVERS[server].format(port=port).split()
    flags = ["--save", "run.jsonl", "--otlp", collector.url]
    with shell.start(
        "otel-claude", "run", *flags, *command, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    ) as process:
        try:
            assert all(b"Hi" in get(port) for _ in range(6))
        finally:
            process.send_signal(signal.SIGTERM)
            _, stderr = process.communicate(timeout=60)

    assert "otel-claude" not in stderr
    assert len(saved_chats(shell)) == sum(span.name.startswith("chat") for span in collector.spans) == 6
    if "uvicorn" in server:
        requests = {span["traceId"] for span in saved_spans(shell) if span["name"] == "GET /"}
        known = {span["spanId"] for span in saved_spans(shell)}
        assert {span["traceId"] for span in saved_chats(shell)} == requests
        assert {span["parentSpanId"] for span in saved_chats(shell)} <= known
