"""Labels, routes and the saved file of a server. The server is the manual's own."""

import json
import re

import pytest

import otel_claude_agent as oca
from tests.support.manual import NAMES, blocks
from tests.support.sdk_calls import QUESTION

pytest.importorskip("opentelemetry.instrumentation.fastapi")

REQUESTS = """
from fastapi.testclient import TestClient
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

FastAPIInstrumentor.instrument_app(app)
for path in ("chat", "pooled", "streamed"):
    TestClient(app).get(f"/{path}?question=Why", headers={"customer": f"{path}-corp"}).raise_for_status()
"""


def test_each_pattern_keeps_its_labels_and_each_line_names_its_request(shell, api):
    api.responder = lambda request: "Yes."
    shell.write("server.py", NAMES + blocks("docs/deployment.md", "python")[0] + REQUESTS)
    flags = ("--trace", "--save", "run.jsonl", "--label", "version=2.1", "--label", "customer=nobody")
    ran = shell.otel_claude("run", *flags, "--", "python", "server.py")

    lines = re.findall(r"#(\w{4}) . LLM .*  \[(.*)\]", ran.stderr)
    assert [whose for _, whose in lines[::2]] == [
        "/chat version=2.1 customer=chat-corp",
        "version=2.1 customer=pooled-corp",
        "/streamed version=2.1 customer=streamed-corp",
    ], ran.stderr
    assert lines[::2] == lines[1::2]
    assert len(set(lines)) == 3
    table = shell.otel_claude("report", "run.jsonl", "--csv", "--by", "customer,version").stdout
    assert sorted(re.findall(r"(\w+)-corp,2.1,", table)) == ["chat", "pooled", "streamed"]


@pytest.mark.parametrize("label", ["customer", "=acme", "customer="])
def test_a_label_needs_a_name_and_a_value(cli, label):
    refused = cli("run", "--label", label, "--", "true")
    assert (refused.status, "takes KEY=VALUE" in refused.err) == (2, True)


def test_the_saved_file_can_be_renamed_while_it_is_written(api, cli, file):
    api.script("One.", "Two.")
    with oca.configure(save=file):
        api.client().messages.create(**QUESTION)
        file.rename(f"{file}-20270104")
        api.client().messages.create(**QUESTION)
    calls = [
        json.loads(cli("report", "--json", path).out)["summary"]["modelCalls"] for path in (file, file.parent)
    ]
    assert calls == [1, 2]
