"""The file, the collectors and the console of one `run` or `configure`."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from otel_claude_agent.core.guard import guarded
from otel_claude_agent.core.settings import Settings, standard_choice
from otel_claude_agent.core.steps import Step
from otel_claude_agent.core.wording import counted
from otel_claude_agent.export.feed import Message, Moment, read_message
from otel_claude_agent.export.otlp_encoding import trace_request
from otel_claude_agent.export.saving import SavedFile
from otel_claude_agent.export.stderr import Stderr
from otel_claude_agent.render.live_trace import Console
from otel_claude_agent.spans import names

if TYPE_CHECKING:
    from otel_claude_agent.export.collector import Collector
    from otel_claude_agent.export.measurements import Measurements
    from otel_claude_agent.export.outbox import Outbox

JAEGER_UI = "http://localhost:16686"
_LINE_EVERY_SECONDS = 600
_LAST_LINES_SECONDS = 0.1


@dataclass(eq=False)
class _Route:
    """An outbox, and what has been said of its losses."""

    address: str
    outbox: Outbox
    carries_spans: bool
    is_standard: bool = False
    """Whether the standard variables name it, which the program's own exporter reads too."""
    reported: int = 0
    reported_at: float = -_LINE_EVERY_SECONDS


class Destinations:
    """A delivery process has one, and so has a program that calls `configure`."""

    def __init__(self, settings: Settings, saved_descriptor: int | None = None) -> None:
        self.settings = settings
        self.stderr = Stderr()
        self.stderr_identity = self.stderr.identity
        self._saved_descriptor = saved_descriptor
        self.start_afresh()
        if self._file and self._file.holds_earlier_runs():
            self.stderr.notice(
                f"adding this run to the earlier ones in {settings.save}; --last picks the newest"
            )

    def start_afresh(self) -> None:
        """Also in a forked child: what has been counted and queued so far is the parent's."""
        settings = self.settings
        self.stderr.forget_backlog()
        self.console = (
            Console(settings.trace_format, self.stderr, settings.prices) if settings.trace else None
        )
        self._file = SavedFile(settings.save, self._saved_descriptor) if settings.save else None
        self._routes: list[_Route] = []
        self._jaeger: _Route | None = None
        self._measurements: Measurements | None = None
        self._link = ""
        self._is_concluding = False
        if standard_choice("OTEL_SDK_DISABLED", ("false", "true")) == "false":
            self._connect()

    def send(self, message: bytes) -> None:
        self.take(read_message(message), message)

    def take(self, message: Message, encoded: bytes, *, from_child: bool = False) -> None:
        step = message.step
        if message.moment is Moment.ENDED:
            if not (step.local and step.local.is_only_shown):
                self._save_and_export(step, encoded)
            if self._measurements and step.scope == names.SCOPE:
                guarded(self._measurements.add)(step)
        if self.console:
            self.console.add(message, from_child=from_child)

    def flush(self, deadline: float) -> bool:
        if self._measurements:
            self._measurements.collect()
        for route in self._routes:
            route.outbox.hurry()
        return all([route.outbox.flush(deadline) for route in self._routes])  # noqa: C419

    def conclude(self, deadline: float, *, with_document: bool = True) -> None:
        """Deliver what is held, say what was lost, and print the summary."""
        self._is_concluding = True
        # Before the wait for a collector, which may take all the time there is.
        summary = self.console and self.console.summary()
        self.flush(deadline)
        for route in self._routes:
            self._report(route, route.outbox.undelivered)
        if (file := self._file) and file.lost:
            self.stderr.notice(f"could not save {counted(file.lost, 'span')} to {file.path}: {file.reason}")
        if summary:
            self.stderr.print(summary)
        if self._jaeger and self._jaeger.outbox.delivered and self._link:
            self.stderr.print(f"Jaeger: {self._link}")
        if self.console and with_document:
            self.console.print_document()
        self.stderr.flush(deadline + _LAST_LINES_SECONDS, leave_room=False)

    def close(self) -> None:
        for route in self._routes:
            route.outbox.close()

    def _save_and_export(self, step: Step, encoded: bytes) -> None:
        if self._file:
            guarded(self._file.add)(step)
        if not step.sampled:
            return
        for route in self._routes:
            if route.carries_spans and not (route.is_standard and step.sent_by_program):
                route.outbox.put(encoded)
        # The link opens the first miss, or else the last trace.
        if self._jaeger and step.scope == names.SCOPE and "?" not in self._link:
            has_missed = names.CACHE_CAUSE in step.attributes
            self._link = f"{JAEGER_UI}/trace/{step.trace_id}" + f"?uiFind={step.span_id}" * has_missed

    def _connect(self) -> None:
        settings = self.settings
        if settings.otlp:
            self._to_collector(settings.otlp)
        if settings.jaeger:
            self._jaeger = self._to_collector(None, is_local=True)
        for name in settings.exporters:
            if name == "otlp":
                self._to_collector(None).is_standard = True
            else:
                self._to_named_exporter(name)
        if settings.metrics:
            from otel_claude_agent.export.measurements import Measurements

            self._measurements = Measurements(settings.metrics_otlp, self._for_measurements)

    def _to_collector(self, url: str | None, *, is_local: bool = False) -> _Route:
        from otel_claude_agent.export.collector import Collector

        collector = Collector("traces", url, is_local=is_local)
        return self._add_route(
            collector.address, lambda batch: collector.send(collector.encode(trace_request(_steps(batch))))
        )

    def _to_named_exporter(self, name: str) -> None:
        from otel_claude_agent.export.named_exporters import exporter_named, span_of

        if exporter := guarded(exporter_named)(name):
            self._add_route(
                name, lambda batch: exporter.export([*map(span_of, _steps(batch))]).name == "SUCCESS"
            )

    def _for_measurements(self, collector: Collector) -> Outbox:
        route = self._add_route(collector.address, lambda batch: collector.send(b"".join(batch)))
        route.carries_spans = False
        return route.outbox

    def _add_route(self, address: str, deliver: Callable[[list[bytes]], bool]) -> _Route:
        from otel_claude_agent.export.outbox import Outbox

        route = _Route(address, Outbox(deliver, lambda: self._report_meanwhile(route)), carries_spans=True)
        # Now, since Python 3.12 starts no thread for a span that ends at the exit.
        route.outbox.start()
        self._routes.append(route)
        return route

    def _report_meanwhile(self, route: _Route) -> None:
        if not self._is_concluding and time.monotonic() - route.reported_at > _LINE_EVERY_SECONDS:
            self._report(route, route.outbox.failed + route.outbox.dropped)

    def _report(self, route: _Route, lost: int) -> None:
        is_known = any(each.reported for each in self._routes if each.address == route.address)
        if lost > route.reported and (route.carries_spans or not is_known):
            route.reported, route.reported_at = lost, time.monotonic()
            what = counted(lost, "span") if route.carries_spans else "metrics or log events"
            is_absent = route is self._jaeger and not route.outbox.delivered
            hint = ". Is Jaeger running? --jaeger does not start it" if is_absent else ""
            self.stderr.notice(f"could not deliver {what} to {route.address}{hint}")


def _steps(batch: list[bytes]) -> list[Step]:
    return [read_message(message).step for message in batch]
