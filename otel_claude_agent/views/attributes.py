"""Typed reads of a step's attributes. A span may come from any file: a value of a wrong type is absent."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import list_of, text_of
from otel_claude_agent.genai import names
from otel_claude_agent.genai.step import Step

Attributes = Mapping[str, Any]

UNKNOWN = "unknown"
_LARGEST = 10**15


def count_of(attributes: Attributes, name: str) -> int | None:
    count = attributes.get(name)
    return count if type(count) is int and 0 <= count < _LARGEST else None


def amount_of(attributes: Attributes, name: str) -> float | None:
    amount = attributes.get(name)
    return amount if isinstance(amount, (int, float)) and -_LARGEST < amount < _LARGEST else None


def label_of(attributes: Attributes, name: str) -> str | None:
    label = attributes.get(name)
    return label if isinstance(label, str) and label else None


def model_of(attributes: Attributes) -> str:
    return label_of(attributes, names.RESPONSE_MODEL) or label_of(attributes, names.REQUEST_MODEL) or UNKNOWN


def tool_of(attributes: Attributes) -> str:
    return label_of(attributes, names.TOOL_NAME) or UNKNOWN


def stop_reason_of(attributes: Attributes) -> str | None:
    finish_reasons = list_of(attributes.get(names.FINISH_REASONS))
    return label_of(attributes, names.STOP_REASON) or (text_of(finish_reasons[0]) if finish_reasons else None)


def has_usage(attributes: Attributes) -> bool:
    return names.INPUT_TOKENS in attributes or names.OUTPUT_TOKENS in attributes


def duration_ms(step: Step) -> float:
    return ((step.end_ns or step.start_ns) - step.start_ns) / 1e6
