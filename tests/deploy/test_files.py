"""Each file, read by the program that it is for."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.compose import FLEET, ONE_MACHINE, Service
from tests.support.servers import DEPLOY, run


def resolved_services(compose_file):
    return json.loads(run("docker-compose", "-f", compose_file, "config", "--format=json"))["services"]


@pytest.mark.parametrize("compose_file", [ONE_MACHINE, FLEET], ids=lambda path: path.name)
def test_images_are_pinned_ports_are_loopback_and_mounted_files_exist(compose_file):
    services = resolved_services(compose_file).values()
    assert all(re.search(r":v?\d+\.\d+\.\d+$", service["image"]) for service in services)
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for service in services for volume in service.get("volumes", [])]
    assert all(Path(mount["source"]).is_file() for mount in mounts if mount["type"] == "bind")


def test_the_gateway_routes_to_every_collector_in_the_compose_file():
    gateway = yaml.safe_load(Service(FLEET, "gateway").config_files[0].read_text())
    collectors = [f"{name}:4317" for name in resolved_services(FLEET) if name.startswith("collector-")]
    assert gateway["exporters"]["load_balancing"]["resolver"]["static"]["hostnames"] == collectors


@pytest.mark.parametrize(
    ("program", "compose_file", "name"),
    [
        ("jaeger", ONE_MACHINE, "jaeger"),
        ("jaeger", FLEET, "collector-1"),
        ("otelcol-contrib", FLEET, "gateway"),
    ],
)
def test_the_unchanged_config_is_valid_and_what_it_includes_is_mounted(program, compose_file, name):
    service = Service(compose_file, name)
    run(program, "validate", *service.config_flags, environment=service.environment)
    config = "".join(path.read_text() for path in service.config_files)
    for included in re.findall(r"(?:\$\{file:|config_file: )([\w.-]+)", config):
        assert service.host_file(included) == DEPLOY / included


def test_prometheus_accepts_its_config_and_rules():
    assert "10 rules found" in run("promtool", "check", "config", "prometheus.yaml")


def test_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts_test.yaml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
