"""Saved runs with chosen times and attributes, encoded by OpenTelemetry's own OTLP encoder."""

import base64
import copy
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_claude_agent.spans import names

SONNET = "claude-sonnet-4-6"
NOON_NS = 1_798_891_200 * 10**9
HOSTILE = "\x1b[2J\x07\r\n\u202e\x9b[red]<script>alert(1)</script>\"'&"


def at(milliseconds):
    return NOON_NS + round(milliseconds * 1e6)


def otlp_line(spans):
    """OTLP's JSON is protobuf's, but for its ids, which are in hex."""

    def with_hex_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    document = json.dumps(MessageToDict(encode_spans(spans), use_integers_for_enums=True))
    return json.dumps(json.loads(document, object_hook=with_hex_ids), separators=(",", ":")) + "\n"


class Saved:
    def __init__(self, scope=names.SCOPE, resource=()):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(resource=Resource.create(dict(resource)), shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._tracer = self.provider.get_tracer(scope)

    def as_tracer(self, scope):
        """Writes to the same file under another tracer's name."""
        other = copy.copy(self)
        other._tracer = self.provider.get_tracer(scope)
        return other

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    @property
    def text(self):
        return "".join(otlp_line([span]) for span in self.spans)

    def write(self, path):
        path.write_text(self.text)
        return path

    def span(self, name, start, end, parent=None, attributes=(), kind="INTERNAL", error=None, events=()):
        context = trace.set_span_in_context(parent) if parent else Context()
        span = self._tracer.start_span(name, context, trace.SpanKind[kind], dict(attributes), None, at(start))
        for event, time, details in events:
            span.add_event(event, details, at(time))
        if error:
            span.set_attribute(names.ERROR_TYPE, "tool_error")
            span.set_status(trace.StatusCode.ERROR, error)
        span.end(at(end))
        return span

    def chat(
        self, start, end, parent=None, more=(), *, model=SONNET, tokens=(1000, 100), cost=0.0045, **options
    ):
        attributes = {
            names.OPERATION: names.CHAT,
            names.REQUEST_MODEL: model,
            names.INPUT_TOKENS: tokens[0],
            names.OUTPUT_TOKENS: tokens[1],
            **({} if cost is None else {names.COST: cost}),
            **dict(more),
        }
        return self.span(f"chat {model}", start, end, parent, attributes, "CLIENT", **options)

    def tool(self, name, start, end, parent=None, more=(), **options):
        attributes = {names.OPERATION: names.EXECUTE_TOOL, names.TOOL_NAME: name, **dict(more)}
        return self.span(f"execute_tool {name}", start, end, parent, attributes, **options)

    def agent(self, name, start, end, parent=None, more=(), **options):
        attributes = {names.OPERATION: names.INVOKE_AGENT, **({names.AGENT_NAME: name} if name else {})}
        return self.span("invoke_agent", start, end, parent, attributes | dict(more), **options)


def miss(cause, lost, location=None, offset=None):
    known = {names.CACHE_CAUSE: cause, names.CACHE_LOST: lost, names.CACHE_LOCATION: location}
    known |= {names.CACHE_OFFSET: offset, names.CACHE_OUTCOME: "miss"}
    return {name: value for name, value in known.items() if value is not None}


def agent_run(text="run_query"):
    """A turn with a subagent, a failed tool, a retry and a cache miss. `text` is in every name."""
    saved = Saved()
    turn = saved.agent(None, 0, 4000, more={names.CONVERSATION_ID: f"talk {text}"})
    retry = (names.RETRY_EVENT, 100, {names.RETRY_ATTEMPT: 1, "reason": text})
    saved.chat(0, 500, turn, {names.STOP_REASON: "tool_use", names.CACHE_READ_TOKENS: 900}, events=[retry])
    task = saved.tool("Task", 500, 3000, turn)
    helper = saved.agent(f"helper {text}", 510, 2990, task)
    saved.chat(520, 1000, helper, model=f"model {text}", cost=0.001)
    content = {names.TOOL_ARGUMENTS: {"sql": text, text: [1, {"deep": None}]}, names.TOOL_RESULT: text}
    saved.tool(text, 1000, 1400, helper, content)
    saved.tool(text, 1400, 2900, helper, error=f"no table {text}")
    saved.chat(
        3000, 4000, turn, miss("system_changed", 0.002, "system[0]", 1204) | {names.STOP_REASON: "end_turn"}
    )
    return saved
