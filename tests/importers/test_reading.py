import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_claude_agent.importers import span_files
from otel_claude_agent.importers.span_files import read_spans
from otel_claude_agent.runs import events
from otel_claude_agent.spans import names
from tests.support.saved import Saved, agent_run, at

RUN = agent_run().text
LINES = RUN.splitlines()
DOCUMENTS = [json.loads(line) for line in LINES]
WHOLE = {"resourceSpans": [each for document in DOCUMENTS for each in document["resourceSpans"]]}
BOM = "\ufeff"
LAYOUTS = {
    "byte order mark": BOM + RUN,
    "CRLF": RUN.replace("\n", "\r\n"),
    "empty lines": "\n \n" + RUN.replace("\n", "\n\n\t\n"),
    "no line ends": RUN.replace("\n", ""),
    "joined files": "".join(f"{BOM}{line}\n" for line in LINES),
    "pretty lines": "\n".join(json.dumps(document, indent=2) for document in DOCUMENTS),
    "pretty document": json.dumps(WHOLE, indent="\t", sort_keys=True).replace("\n", "\r\n"),
    "array": json.dumps(DOCUMENTS, indent=0),
    "Jaeger": json.dumps({"result": WHOLE}, indent=1),
    "a line in a wrapper": f'{{"result":\n{json.dumps(WHOLE)}\n}}\n',
    "lines, pretty, lines": "\n".join((*LINES[:2], json.dumps(DOCUMENTS[2], indent=1), *LINES[3:])),
    "another key first": "\n".join(json.dumps({"host": "a", **document}) for document in DOCUMENTS),
    "metrics and logs": '{"resourceMetrics":[{}]}\n' + RUN + '{"resourceLogs":[{}]}\n{"resourceSpans":[]}',
    "a log line": "\n".join((*LINES[:2], '{"level": "info"}', *LINES[2:])),
    "named enums": RUN.replace('"code":2', '"code":"STATUS_CODE_ERROR"').replace(
        '"kind":3', '"kind":"SPAN_KIND_CLIENT"'
    ),
    "reversed": "\n".join(reversed(LINES)),
    "twice": RUN + RUN,
}


def read(data, size=2**20):
    damaged_lines = []
    blocks = (data[start : start + size] for start in range(0, len(data), size))
    return list(read_spans(blocks, damaged_lines.append)), damaged_lines


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_a_file_changes_nothing(layout, cli, file):
    commands = (("report", "--json"), ("show",), ("show", "--trace-format=json"))
    file.write_bytes(RUN.encode())
    expected = [cli(*command, file) for command in commands]
    file.write_bytes(LAYOUTS[layout].encode())
    assert [cli(*command, file) for command in commands] == expected
    assert json.loads(expected[0].out)["summary"]["modelCalls"] == 3


@given(st.sampled_from(sorted(LAYOUTS)), st.integers(1, 3000))
def test_where_blocks_end_changes_nothing(layout, size):
    assert read(LAYOUTS[layout].encode(), size) == read(LAYOUTS[layout].encode())


@given(st.integers(0, len(LINES) - 1), st.data())
def test_a_torn_line_is_named_and_the_rest_is_read(torn, data):
    kept = LINES[torn][: data.draw(st.integers(1, 20) | st.integers(1, len(LINES[torn]) - 1))]
    steps, damaged_lines = read("\n".join((*LINES[:torn], kept, *LINES[torn + 1 :])).encode())
    whole, _ = read(RUN.encode())
    assert steps == whole[:torn] + whole[torn + 1 :]
    assert damaged_lines == [torn + 1]


@given(st.sets(st.integers(0, len(LINES) - 1)), st.integers(1, 9000))
def test_where_blocks_end_changes_no_line_number(torn, size):
    data = "".join(f"{line[:100] if n in torn else line}\n" for n, line in enumerate(LINES)).encode()
    steps, damaged_lines = read(data, size)
    assert (len(steps), damaged_lines) == (len(LINES) - len(torn), [n + 1 for n in sorted(torn)])


def test_one_damaged_span_does_not_lose_its_batch():
    steps, damaged_lines = read(json.dumps(WHOLE).replace('"spanId"', '"other"', 1).encode())
    assert (len(steps), len(damaged_lines)) == (len(LINES) - 1, 1)


def test_values_arrive_as_they_were_set():
    values = {"zero": 0, "no": False, "empty": "", "big": 2**63 - 1, "tree": {"a": [1.5, None, {"b": []}]}}
    saved = Saved()
    saved.span("half a pair HALF", 0.000001, 1, attributes=values | {"nan": float("nan")})
    (step,), damaged_lines = read(saved.text.replace("HALF", "\\ud83d").encode())
    assert json.dumps(step.attributes) == json.dumps(values | {"nan": "nan"})
    assert (step.name, step.start_ns, damaged_lines) == ("half a pair ?", at(0) + 1, [])


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"name,cost\n", b'{"data": []}', b"[1]", b"\xff\xfe{\0", b"[" * 10**5]
)
@pytest.mark.parametrize("command", ["show", "report", "compare"])
def test_a_file_that_is_not_a_trace_is_named(command, content, cli, file, tmp_path):
    other = tmp_path / "other.txt"
    other.write_bytes(content)
    done = cli(command, agent_run().write(file), other)
    assert (done.status, done.out) == (2, "")
    assert f"{other} is not a trace" in done.err


def test_a_file_that_cannot_be_opened_is_named(cli, tmp_path):
    done = cli("show", tmp_path / "absent")
    assert (done.status, done.err) == (
        2,
        f"otel-claude: cannot read {tmp_path}/absent: No such file or directory\n",
    )


def test_limits_of_size_refuse_early(cli, file, monkeypatch):
    assert list(read_spans(iter(lambda: b"log line\n" * 10**5, None), print)) == []
    monkeypatch.setattr(span_files, "MAX_DOCUMENT_BYTES", 2000)
    file.write_text(json.dumps(WHOLE))
    assert f"{file}: line 1 starts a JSON document of more than 2,000 bytes" in cli("report", file).err


@pytest.mark.parametrize("levels", [100, 900, 100_000])
def test_deep_nesting_is_cut(levels, cli, file):
    saved = Saved()
    saved.tool("deep", 0, 1, more={names.TOOL_ARGUMENTS: "[" * levels + "]" * levels})
    done = cli("show", saved.write(file))
    assert done.status == 0
    assert "…" in done.out


ODD_VALUES = (None, True, -1, 1e308, 2**70, "", "x", "NaN", "-5", "9" * 30, [], {}, [{}], "\x1b[2J\u202e")
ODD_ATTRIBUTES = (
    *({"stringValue": text} for text in ("", "\x1b[2J", "[[1]]", '[{"parts": [1]}]', "chat", "invoke_agent")),
    *({"intValue": number} for number in ("0", "-7", str(2**63 - 1), "99999999999999")),
    *({"doubleValue": number} for number in ("NaN", "Infinity", -1e300, -0.5, 5e-324)),
    {"boolValue": True},
    {"arrayValue": {"values": [{"arrayValue": {}}]}},
    {"kvlistValue": {"values": [{"key": "a"}]}},
    {},
)
KEYS = [
    value
    for name, value in vars(names).items()
    if name.isupper() and "." in str(value)[:30] and isinstance(value, str)
]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged(generator):
    documents = json.loads(json.dumps(DOCUMENTS))
    spans = [document["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for document in documents]
    for span in spans:
        for key in generator.sample(KEYS, generator.choice((0, 2, 20))):
            span["attributes"].append({"key": key, "value": generator.choice(ODD_ATTRIBUTES)})
        if generator.random() < 0.2:
            span["parentSpanId"] = generator.choice(spans)["spanId"]
        if generator.random() < 0.1:
            span[generator.choice(("startTimeUnixNano", "endTimeUnixNano"))] = generator.choice(
                (0, 2**63 - 1)
            )
    for holder, key in generator.sample(list(places(documents)), generator.randrange(8)):
        holder[key] = generator.choice(ODD_VALUES)
    text = "\n".join(map(json.dumps, documents))
    data = bytearray(text.replace(names.SCOPE, generator.choice((names.SCOPE, "other"))).encode())
    for _ in range(generator.randrange(3)):
        start = generator.randrange(len(data))
        data[start : start + generator.choice((0, 1, 500))] = generator.randbytes(generator.randrange(3))
    return data


def test_show_keeps_every_attribute_that_an_event_reads():
    class Watched(dict):
        def get(self, name, default=None):
            asked.add(name)
            return super().get(name, default)

        def __contains__(self, name):
            asked.add(name)
            return super().__contains__(name)

    asked = set()
    for step in read(RUN.encode())[0]:
        step.attributes, step.depth, step.failed = Watched(step.attributes), 1, True
        events.start_event(step, events.Shown(True, True, True))
        events.end_event(step, events.Shown(True, True, True))
    assert names.CACHE_LOST in asked
    assert [name for name in asked if name not in events.EVENT_ATTRIBUTES] == []


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_file_gives_a_report_or_a_clear_error(seed, cli, file, tmp_path):
    file.write_bytes(damaged(random.Random(seed)))
    everything = ("show", "--include-results", "--include-content")
    commands = (
        everything,
        *((*everything, "--trace-format", name) for name in ("text", "json", "spans")),
        ("report",),
        ("report", "--json"),
        ("report", "--html", tmp_path / "page.html"),
        ("compare", agent_run().write(tmp_path / "base.jsonl")),
    )
    for command in commands:
        done = cli(*command, file)
        assert done.status == 0 or (done.status == 2 and str(file) in done.err)
        assert (done.out + done.err).replace("\n", "").isprintable()
        if done.status == 0 and str(command[-1]).endswith("json"):
            json.loads(done.out, parse_constant=pytest.fail)
