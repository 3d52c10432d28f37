import os

import pytest

from tests.support.programs import write_app


@pytest.fixture(autouse=True)
def always_answer(api):
    api.responder = lambda request: "Hi"


REASONS = {
    "down": "Connection refused",
    "down on grpc": "UNAVAILABLE",
    "silent": "it did not answer in time",
    "refusing": "401",
    "overloaded": "Service Unavailable",
}


@pytest.mark.parametrize("fault", REASONS)
def test_a_failing_collector_gives_one_line(shell, collector, port, fault):
    write_app(
        shell, "import logging; logging.basicConfig(); print([ask().content[0].text for _ in range(3)])"
    )
    collector.delay = 600 if fault == "silent" else 0
    collector.status = {"refusing": 401, "overloaded": 503}.get(fault, 200)
    url = f"http://127.0.0.1:{port}" if "down" in fault else collector.url
    variables = {
        "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
        # A batch that is refused while the program runs gets a line of its own.
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc" if "grpc" in fault else "",
    }

    result = shell.otel_claude(
        "run",
        "--otlp",
        url.replace("//", "//" if "grpc" in fault else "//u:p@"),
        "python",
        "app.py",
        env=variables,
    )

    assert (result.stdout, result.returncode) == ("['Hi', 'Hi', 'Hi']\n", 0)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"otel-claude: could not deliver 3 spans to {url}: ")
    assert REASONS[fault] in line


def test_metrics_for_a_collector_that_is_down_add_no_line(shell, port):
    write_app(shell, "ask()")
    result = shell.otel_claude("run", "--metrics", "--otlp", f"http://127.0.0.1:{port}", "python", "app.py")
    assert (
        result.stderr
        == f"otel-claude: could not deliver 1 span to http://127.0.0.1:{port}: Connection refused\n"
    )


def test_spans_that_overflow_the_queue_are_counted(shell, collector):
    shell.write("app.py", "import otel_claude_agent as oca\nfor _ in range(500): oca.traced_tool(len)('')")
    collector.delay = 0.3
    variables = {"OTEL_BSP_MAX_QUEUE_SIZE": "10", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "10"}

    result = shell.otel_claude("run", "--otlp", collector.url, "python", "app.py", env=variables)

    lost = 500 - len(collector.spans)
    assert 0 < lost < 500
    assert (
        result.stderr
        == f"otel-claude: could not deliver {lost} spans to {collector.url}: the queue was full\n"
    )


def test_large_content_is_sent_in_several_requests(shell, collector):
    write_app(shell, "for _ in range(8): ask(messages=[{'role': 'user', 'content': 'wörd ' * 40_000}] * 4)")
    variables = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    result = shell.otel_claude(
        "run", "--capture-content", "--otlp", collector.url, "python", "app.py", env=variables
    )
    assert (result.stderr, len(collector.spans)) == ("", 8)
    assert sum(map(len, collector.bodies["/v1/traces"])) > 7_000_000


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(shell):
    write_app(shell, "ask(); print(ask().content[0].text)")
    result = shell.otel_claude("run", "--save", "/dev/full", "python", "app.py")
    assert (result.stdout, result.returncode) == ("Hi\n", 0)
    assert result.stderr.splitlines() == [
        "otel-claude: cannot save to /dev/full: No space left on device. Spans are being lost",
        "otel-claude: could not save 2 spans to /dev/full: No space left on device",
    ]


@pytest.mark.parametrize("closing", ["", "os.close(2); log = open('log', 'w')", "sys.stderr.close()"])
def test_a_closed_stderr(shell, closing):
    write_app(shell, f"{closing}\nprint(ask().content[0].text)")
    reader, broken_pipe = os.pipe()
    os.close(reader)
    result = shell.otel_claude("run", "python", "app.py", stderr=broken_pipe)
    os.close(broken_pipe)
    assert (result.stdout, result.returncode) == ("Hi\n", 0)
    assert "log" not in closing or (shell.folder / "log").read_text() == ""


def test_a_run_starts_on_a_new_line_after_a_torn_one(shell):
    write_app(shell, "ask()")
    saved = shell.write("run.jsonl", '{"resourceSp')
    shell.otel_claude("run", "--save", saved, "python", "app.py")
    assert [line[:14] for line in saved.read_text().splitlines()] == ['{"resourceSp', '{"resourceSpan']
