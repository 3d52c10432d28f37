"""The services of deploy/fleet-compose.yaml as processes on loopback. Grafana is not among them."""

import contextlib
import dataclasses

from tests.deploy.opensearch import opensearch
from tests.support.compose import FLEET, Service
from tests.support.jaeger import Jaeger, collector_command
from tests.support.servers import DEPLOY, eventually, fetch_json, free_addresses, program, serving

DECISION_WAIT_SECONDS = 5


@dataclasses.dataclass
class Fleet:
    grpc: str
    http: str
    gateway_metrics: str
    jaeger: Jaeger
    collector_metrics: list[str]
    opensearch: str
    prometheus: str

    def promql(self, query):
        return fetch_json(f"{self.prometheus}/api/v1/query", query=query)["data"]["result"]


@contextlib.contextmanager
def running_fleet(folder):
    """The config files are the deployed ones, but for addresses and a shorter `decision_wait`."""
    for name in ("jaeger", "prometheus", "otelcol-contrib"):
        program(name)  # A missing one is noticed before OpenSearch has taken its time to start.
    with contextlib.ExitStack() as stack:
        storage = stack.enter_context(opensearch())
        *collectors, ui = (
            stack.enter_context(fleet_jaeger(name, storage, folder))
            for name in ("collector-1", "collector-2", "collector-3", "jaeger-ui")
        )
        prometheus = stack.enter_context(_prometheus(folder))
        gateway = stack.enter_context(_gateway(collectors, prometheus, folder))
        yield Fleet(*gateway, ui, [each.metrics_url for each in collectors], storage, prometheus)


def fleet_jaeger(name, storage, folder, **environment):
    overrides = {
        "extensions::jaeger_storage::backends::traces::opensearch::server_urls": f"[{storage}]",
        "processors::tail_sampling::decision_wait": f"{DECISION_WAIT_SECONDS}s",
    }
    return Jaeger().serving(Service(FLEET, name), folder / f"{name}.log", overrides, **environment)


@contextlib.contextmanager
def _prometheus(folder):
    (address,) = free_addresses(1)
    flags = [
        flag.replace("=/etc/prometheus", f"={DEPLOY}").replace("=/prometheus", f"={folder}/prometheus")
        for flag in Service(FLEET, "prometheus").command
    ]
    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with serving(command, log=folder / "prometheus.log", ready_url=f"http://{address}/-/ready"):
        yield f"http://{address}"


@contextlib.contextmanager
def _gateway(collectors, prometheus, folder):
    grpc, http, metrics = free_addresses(3)
    overrides = {
        "receivers::otlp::protocols::grpc::endpoint": grpc,
        "receivers::otlp::protocols::http::endpoint": http,
        "exporters::load_balancing::resolver::static::hostnames": [each.grpc for each in collectors],
        "exporters::otlp_http/prometheus::endpoint": f"{prometheus}/api/v1/otlp",
    }
    command = collector_command("otelcol-contrib", Service(FLEET, "gateway"), metrics, overrides)
    with serving(command, log=folder / "gateway.log", ready_url=f"http://{metrics}/metrics"):
        eventually(lambda: "Everything is ready" in (folder / "gateway.log").read_text())
        yield grpc, http, f"http://{metrics}/metrics"
