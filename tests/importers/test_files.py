"""The files that people have: other formats, encodings and folders, and files of our own earlier versions."""

import gzip
import io
import json
import re
import zipfile
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.support.saved import agent_run

RUN = agent_run("Tromsø 語")
TEMPO = MessageToDict(encode_spans(RUN.spans))["resourceSpans"]
CONSOLE = [span.to_json() + "\n" for span in RUN.spans]
LOG_LINE = '{"type": "login", "sessionId": "7"}'
READABLE = json.dumps([json.loads(line) for line in RUN.text.splitlines()], ensure_ascii=False, indent=1)
POWERSHELL = "\ufeff" + READABLE.replace("\n", "\r\n")
FORMS = {
    "gzip": gzip.compress(RUN.text.encode()),
    "gzip, appended to": b"".join(gzip.compress(line.encode()) for line in RUN.text.splitlines(True)),
    "UTF-16": POWERSHELL.encode("utf-16-le"),
    "UTF-16, big-endian": POWERSHELL.encode("utf-16-be"),
    "UTF-16 in gzip": gzip.compress(POWERSHELL.encode("utf-16-le")),
    "Tempo": json.dumps({"batches": TEMPO}).encode(),
    "Tempo's second API": json.dumps({"trace": {"resourceSpans": TEMPO}, "metrics": {}}).encode(),
    "older Tempo": json.dumps({"batches": TEMPO})
    .replace('"scopeSpans"', '"instrumentationLibrarySpans"')
    .replace('"scope"', '"instrumentationLibrary"')
    .encode(),
    "console exporter": "".join(CONSOLE).encode(),
    "console exporter, a span a line": "\n".join(span.to_json(None) for span in RUN.spans).encode(),
    "console exporter among prints": "".join(
        f'{LOG_LINE}\nAsking {{"a": [1\n{span}' for span in CONSOLE
    ).encode(),
    "console exporter through PowerShell": "".join(CONSOLE).replace("\n", "\r\n").encode("utf-16"),
}
VIEWS = (("report", "--json"), ("show", "--include-results"), ("show", "--step=6"))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_saved_file_does(form, cli, file):
    expected = [cli(*view, RUN.write(file)) for view in VIEWS]
    file.write_bytes(FORMS[form])
    assert [cli(*view, file) for view in VIEWS] == expected
    assert "Tromsø 語" in expected[2].out


def test_our_own_spans_format_is_read_again(cli, report, file, tmp_path):
    dump = tmp_path / "dump.txt"
    dump.write_text(cli("show", "--trace-format=spans", RUN.write(file)).out)
    assert report(dump) == report(file)


@pytest.mark.parametrize("form", ["gzip", "console exporter"])
def test_a_file_that_was_cut_short_gives_what_it_has(form, report, file):
    file.write_bytes(FORMS[form][:-60])
    found = report(file)
    assert found["summary"]["modelCalls"] == 2
    assert "torn or damaged; the rest was read" in found["warnings"][0]


def test_a_folder_is_its_json_files_at_any_depth(report, cli, tmp_path):
    folder, lines = tmp_path / "runs", RUN.text.splitlines(keepends=True)
    (folder / "old").mkdir(parents=True)
    assert cli("report", folder).err.startswith(f"otel-claude: {folder} holds no saved run")
    (folder / "old" / "spans.jsonl.1.gz").write_bytes(gzip.compress("".join(lines[:4]).encode()))
    (folder / "spans.jsonl").write_text("".join(lines[4:]))
    (folder / "notes.md").write_text("Notes")
    (folder / "prices.json").write_text("{}")
    warning = f"{folder}: 1 file is not a trace (prices.json); the rest was read"
    assert report(folder) == report(RUN.write(tmp_path / "whole")) | {"warnings": [warning]}


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.jsonl", RUN.text)
    return data.getvalue()


OTHERS = {
    "empty": b"\xef\xbb\xbf\r\n",
    "a zip archive": zipped(),
    "OTLP in protobuf": encode_spans(RUN.spans).SerializeToString(),
    "a table": b"model;cost\r\nsonnet;1,5\r\n",
    "an HTML page": b"<!DOCTYPE html><title>Sign in</title>",
    "OpenTelemetry metrics": b'{"resourceMetrics":[{}]}',
    "an export in which no trace was found": b'{"data":null,"errors":[{"code":404}]}',
    "spans in Zipkin's format": b'[{"traceId":"1","id":"2","localEndpoint":{}}]',
    'JSON of another kind, whose first key is "name"': b'{"name": "my-package", "type": "module"}',
    "a program": b"import anthropic\n",
    "plain text": b"Dear reader\n",
}


@pytest.mark.parametrize("kind", OTHERS)
def test_any_other_file_is_told_by_what_it_seems_to_be(kind, cli, file):
    file.write_bytes(OTHERS[kind])
    done = cli("show", file)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert f"{file} is not a trace: it seems to be {kind}" in done.err


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (("show", "--trace-format=json"), "the output of --trace-format json"),
        (("show", "--trace-format=text"), "the text of a live trace"),
        (("report", "--json"), "the output of report or compare"),
    ],
)
def test_our_other_outputs_are_told_apart_from_a_saved_run(command, kind, cli, file):
    file.write_text(cli(*command, RUN.write(file)).out)
    assert kind in cli("report", file).err


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_run_of_each_version_opens_whole(version, cli, report):
    """Version 1 has structured content, and version 2 JSON text. Both are of one program."""
    path = Path(__file__).parent / "samples" / f"version-{version}.jsonl"
    found = report(path)
    figures = {"modelCalls": 2, "toolCalls": 1, "tokensIn": 2388, "tokensOut": 49, "cacheFaults": 1}
    assert found["summary"].items() >= figures.items()
    assert sum(part["costUsd"] for part in found["parts"]) == pytest.approx(found["summary"]["costUsd"])
    done = cli("show", "--include-content", "--include-results", path)
    assert (done.status, done.err, found["warnings"]) == (0, "", [])
    assert re.findall(r"(?:prompt|thinking|args|result|miss|reply): .*?(?= ·|$)", done.out, re.M) == [
        'prompt: "Where is order 7?"',
        'thinking: "Look it up."',
        "args: order=7",
        'result: {"city": "Tromsø"}',
        "miss: system[0] changed at character 10",
        'reply: "It is in Tromsø."',
    ]
    last = cli("show", path, "--step", found["cache"]["misses"][0]["firstStep"]).out
    assert 'now: "It is 10:01. Be brief.' in last
    assert last.count("Be brief.") > 450
