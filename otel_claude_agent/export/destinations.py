"""All the destinations of one `run` or `configure`."""

from __future__ import annotations

from collections.abc import Iterator

from otel_claude_agent.core.clock import monotonic
from otel_claude_agent.core.guard import guarded, record_fault
from otel_claude_agent.core.settings import Settings, check_signal_exporters, standard_choice, standard_list
from otel_claude_agent.export.destination import Destination, LossReports
from otel_claude_agent.export.feed import Message, read_message
from otel_claude_agent.export.saving import SavedFile
from otel_claude_agent.export.stderr import Stderr

_LAST_LINES_SECONDS = 0.1


class Destinations:
    """Passes each message on to the file and the collectors that the settings name, and to those added.

    A delivery process has one, and so has a program that calls `configure`. A fault in one destination
    does not keep anything from the others.
    """

    def __init__(self, settings: Settings, saved_descriptor: int | None = None) -> None:
        self.settings = settings
        self.stderr = Stderr()
        self.stderr_identity = self.stderr.identity
        self._reports = LossReports(self.stderr)
        self._all: list[Destination] = []
        if settings.save:
            self._all.append(SavedFile(settings.save, settings.run_id, self.stderr, saved_descriptor))
        if standard_choice("OTEL_SDK_DISABLED", ("false", "true")) == "false":
            self._all.extend(_exports(settings, self._reports))

    def add(self, destination: Destination) -> None:
        """Add one that is built above this folder. It concludes before any wait for a collector."""
        self._all.insert(0, destination)

    def send(self, message: bytes) -> None:
        self.take(read_message(message), message)

    def take(self, message: Message, encoded: bytes, *, from_child: bool = False) -> None:
        for destination in self._all:
            try:
                destination.take(message, encoded, from_child=from_child)
            except Exception:
                record_fault()

    def flush(self, deadline: float) -> bool:
        """True if all that was sent has arrived by that time of the monotonic clock."""
        self._hurry()
        arrived = [destination.flush(deadline) for destination in self._all]
        return all(arrived)

    def drain(self, deadline: float) -> None:
        """Deliver before an exit. Only a collector that takes nothing is given up at the deadline."""
        self._hurry()
        for destination in self._all:
            destination.drain(deadline)

    def conclude(self, deadline: float) -> None:
        """Drain, print the summary, and say what was lost."""
        self._reports.is_concluding = True
        self._hurry()
        for destination in self._all:
            guarded(destination.conclude)(deadline)
        for destination in self._all:
            if line := destination.last_line():
                self.stderr.print(line)
        self.stderr.flush(max(deadline, monotonic()) + _LAST_LINES_SECONDS, leave_room=False)

    def start_afresh(self) -> None:
        """In a forked child, forget what is the parent's."""
        self.stderr.forget_backlog()
        for destination in self._all:
            destination.start_afresh()

    def close(self) -> None:
        for destination in self._all:
            destination.close()

    def _hurry(self) -> None:
        for destination in self._all:
            guarded(destination.hurry)()


def _exports(settings: Settings, reports: LossReports) -> Iterator[Destination]:
    """The destinations that need an exporter. They are slow to import, so only a run that has one does."""
    if not (settings.otlp or settings.jaeger or settings.exporters or settings.metrics):
        return
    from otel_claude_agent.export.span_export import span_exports

    yield from span_exports(settings, reports)
    if settings.metrics:
        from otel_claude_agent.export.log_export import LogExport
        from otel_claude_agent.export.metric_export import MetricExport

        check_signal_exporters()
        if standard_list("OTEL_METRICS_EXPORTER") != ["none"]:
            yield MetricExport(settings.metrics_otlp, reports)
        if standard_list("OTEL_LOGS_EXPORTER") != ["none"]:
            yield LogExport(settings.metrics_otlp, reports)
