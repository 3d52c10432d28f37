"""`otel-claude run --metrics`, through the gateway into Prometheus, read with the dashboard's queries."""

import json
import math
import re
from pathlib import Path

import pytest

from otel_claude_agent.testing import Rejection, Reply, tool_use
from tests.support.servers import DEPLOY, eventually, fetch

pytestmark = pytest.mark.xdist_group("fleet")

APP = Path(__file__).with_name("app.py")
PANELS = {
    panel["title"]: panel for panel in json.loads((DEPLOY / "grafana/claude.json").read_text())["panels"]
}
# Dollars per million tokens of claude-sonnet-4-6.
PRICES = {
    "input_tokens": 3,
    "cache_creation_input_tokens": 3.75,
    "cache_read_input_tokens": 0.3,
    "output_tokens": 15,
}
NO_REQUESTS_LEFT = {"anthropic-ratelimit-requests-limit": "50", "anthropic-ratelimit-requests-remaining": "0"}


def panel_values(fleet, title, service):
    """For each query of a panel, its values, with the variables filled in as Grafana does."""
    variables = {"$service": service, "$__range": "86400s", "$__interval": "15m", "$__rate_interval": "16m"}
    for target in PANELS[title]["targets"]:
        query = target["expr"]
        for name, value in variables.items():
            query = query.replace(name, value)
        yield [float(series["value"][1]) for series in fleet.promql(query)]


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_processes_that_report_once_give_exact_totals_and_fill_every_panel(fleet, shell, api, protocol):
    service = f"census-{protocol[:4]}"
    url = f"http://{fleet.grpc if protocol == 'grpc' else fleet.http}"
    settings = {"OTEL_SERVICE_NAME": service, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    # In each process, the first run is retried, the second hits the cache, the third misses it and has a
    # failing tool, and the fourth is refused.
    for days in (["Mon", "Mon", "Tue", "Wed"], ["Thu", "Thu", "Fri", "Sat"]):
        api.script(Rejection(429, "rate_limit_error", headers={"retry-after-ms": "1", **NO_REQUESTS_LEFT}))
        for city in ("Oslo", "Oslo", "Atlantis"):
            api.script(Reply(tool_use("population", {"city": city})), "Done.")
        api.script(Rejection())
        done = shell.otel_claude("run", "--otlp", url, "--metrics", "--", "python", APP, *days, env=settings)
        assert done.stdout == "Done.\n" * 3 + "refused\n"
        assert "could not deliver" not in done.stderr
    accepted_events = rf'otelcol_receiver_accepted_log_records.*transport="{protocol[:4]}".* [1-9]'
    assert re.search(accepted_events, fetch(fleet.gateway_metrics).decode())

    def value(title):
        (values,) = panel_values(fleet, title, service)
        return sum(values)

    eventually(lambda: value("Model calls"), lambda calls: calls == 14)
    billed = {kind: sum(message["usage"][kind] for message in api.billed) for kind in PRICES}
    spend = sum(billed[kind] * price for kind, price in PRICES.items()) / 1e6
    for title in ("Spend at list prices", "Spend by service", "Spend by model"):
        assert value(title) == pytest.approx(spend)
    hit_rate = billed["cache_read_input_tokens"] / (sum(billed.values()) - billed["output_tokens"])
    assert value("Input read from the cache") == pytest.approx(hit_rate)
    assert value("Failed model calls") == value("Failed tool calls") == value("Retries") == 2
    for title in PANELS:
        for values in panel_values(fleet, title, service):
            assert 0 < sum(values) < math.inf, title

    # The alerts read the same series as the dashboard, under names that exist.
    rules = (DEPLOY / "alerts.yaml").read_text()
    for metric in re.findall(r"increase\((\w+)", rules):
        assert fleet.promql(f'{metric}{{job="{service}"}}'), metric

    # The misses and the failures were kept by the samplers.
    def outcomes():
        return [span.attributes.get("claude_agent.cache.outcome") for span in fleet.jaeger.search(service)]

    eventually(outcomes, lambda found: found.count("miss") == 2)
