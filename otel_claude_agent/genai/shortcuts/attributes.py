"""Put many attributes on a span at once."""

from typing import Any

from opentelemetry.trace import Span


def write_attributes(span: Span, attributes: dict[str, Any]) -> None:
    """The values must be what the SDK would store: scalars, tuples, and dicts with names for keys.

    The SDK's setter checks and copies every value, which for a long history costs more than all our other
    work. Ours are made clean, so where no limit applies they go straight into its store.
    """
    try:
        store = span._attributes  # type: ignore[attr-defined]
        unlimited = store.max_value_len is None and len(store._dict) + len(attributes) <= store.maxlen
        if unlimited and not store._immutable:
            store._dict.update(attributes)
            return
    except (AttributeError, TypeError):
        pass
    span.set_attributes(attributes)
