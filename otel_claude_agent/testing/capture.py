"""Collect the spans of a block of code in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_claude_agent.instrumentor import nested_options, open_tracing
from otel_claude_agent.spans import names


class CapturedSpans:
    """Finished spans, in order of their start. Spans made with `tracer` are among them."""

    def __init__(self) -> None:
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self.provider.get_tracer("app")

    @property
    def all(self) -> list[ReadableSpan]:
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time or 0)

    @property
    def chats(self) -> list[ReadableSpan]:
        return self._of(names.CHAT)

    @property
    def tools(self) -> list[ReadableSpan]:
        return self._of(names.EXECUTE_TOOL)

    @property
    def agents(self) -> list[ReadableSpan]:
        return self._of(names.INVOKE_AGENT)

    def tree(self) -> str:
        """The spans' names, one a line, each indented by two spaces under its parent."""
        spans = self.all
        known = {span.context.span_id for span in spans}
        children: dict[int | None, list[ReadableSpan]] = {}
        for span in spans:
            parent = span.parent.span_id if span.parent and span.parent.span_id in known else None
            children.setdefault(parent, []).append(span)

        def lines(parent: int | None, indent: str) -> Iterator[str]:
            for span in children.get(parent, ()):
                yield indent + span.name
                yield from lines(span.context.span_id, indent + "  ")

        return "\n".join(lines(None, ""))

    def clear(self) -> None:
        self._exporter.clear()

    def _of(self, operation: str) -> list[ReadableSpan]:
        return [span for span in self.all if (span.attributes or {}).get(names.OPERATION) == operation]


@contextmanager
def capture_spans(**options: Any) -> Iterator[CapturedSpans]:
    """Instrument for the length of the block, with a provider of its own. Takes `instrument`'s options."""
    spans = CapturedSpans()
    # What the block captures stays in memory, and what came before it does not colour its cache verdicts.
    with open_tracing(nested_options(tracer_provider=spans.provider, **options), shares_memory=False):
        yield spans
