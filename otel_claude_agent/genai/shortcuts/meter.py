"""Hand a measurement to the OpenTelemetry SDK without its cleaning of labels that are clean."""

from math import inf
from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.metrics import Counter, Histogram
from opentelemetry.sdk.metrics._internal.measurement import Measurement

from otel_claude_agent.core.patching import unpatched
from otel_claude_agent.genai.shortcuts import Recorder

_STOCK_METHODS = (unpatched(Counter, "add"), unpatched(Histogram, "record"))


def in_place_of(method: Any) -> Recorder:
    """The labels must be strings and integers, and must not change afterwards."""
    if getattr(method, "__func__", method) not in _STOCK_METHODS:
        return method  # type: ignore[no-any-return]
    instrument = method.__self__

    def record(amount: float, labels: dict[str, Any], context: Context | None = None) -> None:
        if not (0 <= amount < inf and instrument._is_enabled()):
            method(amount, labels, context)
            return
        measurement = object.__new__(Measurement)
        vars(measurement).update(
            value=amount,
            time_unix_nano=time_ns(),
            instrument=instrument,
            context=context or get_current(),
            attributes=labels,
        )
        instrument._measurement_consumer.consume_measurement(measurement)

    return record
