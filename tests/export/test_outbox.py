"""How long an exit waits. The clock is the test's own, and moves while the exit waits."""

import threading
from types import SimpleNamespace

import pytest

from otel_claude_agent.export import EXIT_SECONDS, outbox


class Clock:
    """Each sleep is a tenth of a second. It passes only while the collector is busy with a batch."""

    def __init__(self):
        self.now = 0.0
        self.busy_until = None
        self.is_over = False
        self.changed = threading.Condition()

    def sleep(self, seconds):
        with self.changed:
            if self.busy_until is not None and self.now < self.busy_until:
                self.now += 0.1
                self.changed.notify_all()
            else:
                self.changed.wait(0.001)

    def stay_busy(self, seconds):
        with self.changed:
            self.busy_until = self.now + seconds
            self.changed.wait_for(lambda: self.now >= self.busy_until or self.is_over)

    def end(self):
        with self.changed:
            self.is_over = True
            self.changed.notify_all()


@pytest.fixture
def drained(monkeypatch):
    """Exits with a span for each time that the collector needs. Gives those delivered, and the wait."""
    clock = Clock()
    monkeypatch.setattr(outbox, "time", SimpleNamespace(sleep=clock.sleep))
    monkeypatch.setattr(outbox, "monotonic", lambda: clock.now)
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")

    def deliver(batch):
        clock.stay_busy(*batch)
        return True

    queue = outbox.Outbox(deliver)

    def run(*seconds):
        for each in seconds:
            queue.put(each, 1)
        queue.start()
        queue.drain(deadline=EXIT_SECONDS)
        return queue.delivered, pytest.approx(clock.now, abs=0.1 * len(seconds) + 0.1)

    yield run
    queue.close()
    clock.end()


def test_an_exit_waits_for_as_long_as_the_collector_takes_spans(drained):
    assert drained(*[1] * 10) == (10, 10)


def test_an_exit_gives_up_on_a_collector_that_takes_nothing(drained):
    assert drained(600, 600) == (0, EXIT_SECONDS)


def test_a_slow_collector_gets_twice_its_slowest_batch_on_top(drained):
    assert drained(2, 5, 600) == (2, 2 + 5 + EXIT_SECONDS + 2 * 5)
