"""`report`, `show` and `compare` on the URL of a real Jaeger."""

import json
import time
from datetime import UTC, datetime

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

import otel_claude_agent as oca
from otel_claude_agent.importers import jaeger_api
from tests.support import saved as saved_runs
from tests.support.jaeger import one_machine_jaeger
from tests.support.saved import Saved, at
from tests.support.servers import eventually, fetch

pytestmark = pytest.mark.xdist_group("jaeger_api")

TRACES = 1000


def iso(milliseconds):
    return datetime.fromtimestamp(at(milliseconds) / 1e9, UTC).isoformat()


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    """It has a trace each second from `shop`, and 30 that start at one instant from `batch`."""
    folder = tmp_path_factory.mktemp("jaeger")
    shop, batch = Saved(resource={"service.name": "shop"}), Saved(resource={"service.name": "batch"})
    with pytest.MonkeyPatch.context() as patch, one_machine_jaeger(folder) as jaeger:
        patch.setattr(saved_runs, "NOON_NS", (int(time.time()) - 1200) * 10**9)
        for number in range(TRACES):
            start = 1000 * number
            # Each trace outlasts the start of the next two, so no period can be split between traces.
            agent = shop.agent("support", start, start + 2900)
            shop.chat(start + 10, start + 500, agent, tokens=(1000 + number, 100), cost=0.001 * number)
            shop.chat(start + 2400, start + 2800, agent, tokens=(3000 + number, 50))
        for number in range(30):
            batch.chat(0, 1, tokens=(number + 1, 1))
        exporter = OTLPSpanExporter(f"http://{jaeger.http}/v1/traces", timeout=60)
        for spans in (shop.spans, batch.spans):
            assert exporter.export(spans).name == "SUCCESS"
            jaeger.wait_for_trace(f"{spans[-1].context.trace_id:032x}", 1)
        eventually(lambda: len(jaeger.search("batch")) == 30)
        jaeger.url, jaeger.saved = f"http://{jaeger.query}", shop.write(folder / "shop.jsonl")
        yield jaeger


def test_a_thousand_traces_give_the_totals_of_the_saved_file(jaeger, report):
    summary = report(jaeger.url, "--service", "shop")["summary"]
    assert summary["modelCalls"] == 2 * TRACES
    assert summary == report(jaeger.saved)["summary"]


def test_a_period_has_the_calls_that_the_saved_file_has_in_it(jaeger, report, monkeypatch):
    monkeypatch.setattr(jaeger_api, "SEARCH_DEPTH", 8)
    period = "--since", iso(100_000), "--until", iso(150_000)
    summary = report(f"{jaeger.url}/search?limit=20", "--service", "shop", *period)["summary"]
    assert summary["modelCalls"] == 100
    assert summary == report(jaeger.saved, *period)["summary"]


def test_traces_that_start_at_one_instant_are_all_read(jaeger, report, monkeypatch):
    monkeypatch.setattr(jaeger_api, "SEARCH_DEPTH", 4)
    assert oca.load(jaeger.url, service="batch").summary["modelCalls"] == 30


def test_show_and_compare_read_it_too_and_print_no_password(jaeger, cli):
    url, chosen = jaeger.url.replace("//", "//user:hunter2@"), ("--service", "shop", "--until", iso(2000))
    shown, compared = cli("show", url, *chosen), cli("compare", url, jaeger.saved, *chosen)
    page = jaeger.saved.with_name("page.html")
    reported = cli("report", url, "--html", page, *chosen)
    assert (shown.status, compared.status, reported.status) == (0, 0, 0), (shown, compared, reported)
    assert "2 model calls" in shown.out
    assert "hunter2" not in f"{shown}{compared}{reported}{page.read_text()}"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "say with --service NAME what to read from {url}: it has batch, "),
        (("--service", "shoq"), "Jaeger at {url} knows no service shoq: it has batch, "),
        (("--service", "shop", "--until", "9d"), "Jaeger at {url} has no trace of shop in that period"),
    ],
)
def test_a_choice_that_finds_nothing_gets_one_line(jaeger, cli, flags, said):
    done = cli("report", jaeger.url, *flags)
    (line,) = done.err.splitlines()
    assert (done.status, said.format(url=jaeger.url) in line) == (2, True), line


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (None, "cannot reach Jaeger at {url}: Connection refused"),
        (401, "Jaeger at {url} refused the query: 401 Unauthorized"),
        (503, "Jaeger at {url} refused the query: 503 Service Unavailable"),
        (302, "Jaeger at {url} refused the query: 302 Found, to http://127.0.0.1:1/login"),
        (404, "{url} does not answer as Jaeger's v3 query API does"),
    ],
)
def test_a_server_that_is_absent_or_refuses_gets_one_line(cli, collector, port, status, said):
    collector.status, collector.location = status, "http://127.0.0.1:1/login"
    url = collector.url if status else f"http://127.0.0.1:{port}"
    done = cli("report", url.replace("//", "//user:hunter2@"), "--service", "shop")
    (line,) = done.err.splitlines()
    assert (done.status, said.format(url=url) in line) == (2, True), line


def test_a_service_without_a_url_is_refused(cli, file):
    run = Saved()
    run.chat(0, 1)
    done = cli("report", run.write(file), "--service", "shop")
    assert (done.status, "--service is for the URL of a Jaeger" in done.err) == (2, True)


@pytest.mark.parametrize(("depth", "is_hinted"), [(10, False), (20, True), (37, False), (100, True)])
def test_one_answer_with_a_round_number_of_traces_gets_a_hint(jaeger, cli, file, depth, is_hinted):
    query = {"service_name": "shop", "start_time_min": iso(0), "start_time_max": iso(10**7)}
    query = {f"query.{name}": value for name, value in (query | {"num_traces": depth}).items()}
    file.write_bytes(fetch(f"{jaeger.url}/api/v3/traces", **query))
    done = cli("report", "--json", file)
    assert json.loads(done.out)["summary"]["modelCalls"] == 2 * depth
    assert (f"exactly {depth} traces" in done.err) is is_hinted
