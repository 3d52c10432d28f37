"""What a place that spans go to has to do."""

from otel_claude_agent.core.steps import Step
from otel_claude_agent.export.feed import Message, Moment
from otel_claude_agent.export.stderr import Stderr


class Destination:
    """A place that spans go to: a file, a collector or the live trace. Override what applies.

    Each `deadline` is a time of the monotonic clock.
    """

    def take(self, message: Message, encoded: bytes, *, from_child: bool) -> None:
        """Hear of a step that has started, changed or ended. This must never wait."""
        step = message.step
        if message.moment is Moment.ENDED and not (step.local and step.local.is_only_shown):
            self.take_span(step, encoded)

    def take_span(self, step: Step, encoded: bytes) -> None:
        """Take a span that has ended. `encoded` is its message, which is the cheapest form to keep."""

    def hurry(self) -> None:
        """Start to deliver what is held, without waiting for it."""

    def flush(self, deadline: float) -> bool:
        """Wait for what is held. True if all of it has arrived by the deadline."""
        return True

    def drain(self, deadline: float) -> None:
        """Wait for what is held, as before an exit: past the deadline for as long as it keeps arriving."""

    def conclude(self, deadline: float) -> None:
        """The run is over: drain, and tell the user the outcome."""

    def last_line(self) -> str | None:
        """A line for a program to read, which follows all others on stderr."""
        return None

    def start_afresh(self) -> None:
        """This process is a forked child: what has been counted and queued so far is the parent's."""

    def close(self) -> None:
        """Stop any thread, and drop what is still held."""


class LossReports:
    """Where the exports of one run warn, and the addresses that they have warned of."""

    def __init__(self, stderr: Stderr) -> None:
        self.stderr = stderr
        self.addresses: set[str] = set()
        self.is_concluding = False
        """From then on a failed batch gets no line of its own, since the total is about to be given."""
