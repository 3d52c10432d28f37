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


def test_a_folder_is_read_by_what_its_files_hold(report, cli, tmp_path):
    folder, lines = tmp_path / "runs", RUN.text.splitlines(keepends=True)
    (folder / "old").mkdir(parents=True)
    (folder / "old" / "back").symlink_to(folder)
    assert cli("report", folder).err.startswith(f"otel-claude: {folder} holds no saved run")
    (folder / "old" / "spans.log-20270101.gz").write_bytes(gzip.compress("".join(lines[:2]).encode()))
    (folder / "spans.jsonl.2027-01-02").write_text("".join(lines[2:4]))
    (folder / "spans").write_text("".join(lines[4:]))
    (folder / "just-rotated.jsonl").touch()
    (folder / "notes.md").write_text("Notes on gen_ai.usage")
    (folder / "prices.json").write_text("{}")
    (folder / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    warning = f"{folder}: 3 files are not traces (logo.png, notes.md, prices.json); the rest was read"
    whole = RUN.write(tmp_path / "whole")
    assert report(folder) == report(whole) | {"warnings": [warning]}
    assert cli("compare", whole, folder, "--fail-over", "cost=5%").status == 0


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run.jsonl", RUN.text)
    return data.getvalue()


PROTOBUF = encode_spans(RUN.spans).SerializeToString()
MAY_HOLD_CALLS = {
    "an archive": zipped(),
    "protobuf": PROTOBUF,
    "a torn span": RUN.text[:90].encode(),
    "Zipkin": b'[{"traceId":"1","id":"2","tags":{"gen_ai.usage.input_tokens":"9"}}]',
    "damaged gzip": b"\x1f\x8b" + bytes(range(99)),
}


@pytest.mark.parametrize("kind", MAY_HOLD_CALLS)
def test_a_skipped_file_that_may_hold_calls_lets_no_gate_pass(kind, cli, report, tmp_path):
    (folder := tmp_path / "runs").mkdir()
    whole = RUN.write(folder / "today.jsonl")
    (folder / "yesterday").write_bytes(MAY_HOLD_CALLS[kind])
    (gap,) = report(folder)["summary"]["gaps"]
    assert gap["what"] == "1 skipped file that may hold calls (yesterday)"
    for narrowed in ((), ("--until", "2100-01-01"), ("--last",)):
        assert cli("compare", whole, folder, "--fail-over", "cost=5%", *narrowed).status == 2


OTHERS = [
    ("empty", b"\xef\xbb\xbf\r\n"),
    ("an archive; unpack it first", zipped()),
    ("binary data; if it is OTLP in protobuf, export it as JSON", PROTOBUF),
    ('JSON of another kind, whose first key is "resourceMetrics"', b'{"resourceMetrics":[{}]}'),
    ('JSON of another kind, whose first key is "name"', b'{"name": "my-package", "type": "module"}'),
    ('JSON of another kind, whose first key is "span_id"', b'{"span_id": 1, "operationName": "x"}\n{}\n'),
    ('JSON of another kind, whose first key is "batches"', b'[{"batches": 4}]'),
    ("JSON of another kind", b"[1, 2]"),
    ("JSON that is torn or damaged", RUN.text[:90].encode()),
    ("a tape, which is for run --replay", b'{"tape": "otel-claude-agent", "version": 1}\n{"calls": 0}\n'),
    ("plain text", b"[INFO] model;cost\r\n"),
]


@pytest.mark.parametrize(("kind", "content"), OTHERS)
def test_any_other_file_is_told_by_what_it_seems_to_be(kind, content, cli, file):
    file.write_bytes(content)
    done = cli("show", file)
    assert (done.status, done.err) == (2, f"otel-claude: {file} is not a trace: it seems to be {kind}\n")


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


@pytest.mark.parametrize("commit", ["1e3ce31", "441b921"])
def test_a_run_that_a_release_saved_gives_the_figures_that_it_did_then(commit, report):
    """Each is what `otel-claude demo --save` wrote at that commit. The later one has prompt fingerprints."""
    found = report(Path(__file__).parent / "samples" / f"demo-{commit}.jsonl")
    figures = {
        "modelCalls": 3,
        "toolCalls": 2,
        "tokensIn": 26715,
        "costUsd": 0.0709566,
        "cacheLostUsd": 0.0304704,
    }
    assert found["summary"].items() >= figures.items()
    assert found["warnings"] == []
    if commit == "441b921":
        (fix,), costliest = found["fixes"], found["parts"][0]
        assert (fix["causes"], round(fix["savesUsd"], 4)) == (["system_changed"], 0.0304)
        assert (costliest["kind"], costliest["tokens"], len(found["parts"])) == ("system", 17572, 6)
