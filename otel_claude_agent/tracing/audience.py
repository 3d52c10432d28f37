"""The consumers that hear an operation."""

from __future__ import annotations

from otel_claude_agent.core.guard import record_fault
from otel_claude_agent.core.records import Consumer, Record
from otel_claude_agent.core.steps import StepEvent


class Audience(Consumer):
    """Several consumers as one. They hear in order, and a fault in one keeps nothing from the others.

    It wants whatever one of them wants.
    """

    def __init__(self, *consumers: Consumer) -> None:
        self.consumers = consumers
        self.wants_arguments = any(consumer.wants_arguments for consumer in consumers)
        self.wants_results = any(consumer.wants_results for consumer in consumers)
        self.wants_reply = any(consumer.wants_reply for consumer in consumers)
        self.wants_order = any(consumer.wants_order for consumer in consumers)
        self.wants_progress = any(consumer.wants_progress for consumer in consumers)
        self.wants_assessment = any(consumer.wants_assessment for consumer in consumers)
        self.assesses_calls = any(consumer.assesses_calls for consumer in consumers)

    def started(self, record: Record) -> None:
        for consumer in self.consumers:
            try:
                consumer.started(record)
            except Exception:
                record_fault()

    def noted(self, record: Record, event: StepEvent) -> None:
        for consumer in self.consumers:
            try:
                consumer.noted(record, event)
            except Exception:
                record_fault()

    def progressed(self, record: Record) -> None:
        for consumer in self.consumers:
            try:
                consumer.progressed(record)
            except Exception:
                record_fault()

    def ended(self, record: Record) -> None:
        for consumer in self.consumers:
            try:
                consumer.ended(record)
            except Exception:
                record_fault()
