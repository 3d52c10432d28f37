"""Typed reads of a step's attributes. A span may come from any file: a value of a wrong type is absent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from otel_claude_agent.core.fields import list_of, text_of
from otel_claude_agent.core.steps import Step
from otel_claude_agent.spans import names
from otel_claude_agent.spans.masking import Scrubber

Attributes = Mapping[str, Any]

UNKNOWN = "unknown"
TRANSCRIPT_SCOPE = "claude_code.transcript"
"""In place of a tracer's name, on the steps that are made from a Claude Code transcript."""
_LARGEST = 10**15
_LEFT_RUNNING = ("cancelled", "process_exit", "KeyboardInterrupt")

Count = Annotated[int, msgspec.Meta(ge=0, lt=_LARGEST)]
Amount = Annotated[float, msgspec.Meta(gt=-_LARGEST, lt=_LARGEST)]
Shape = TypeVar("Shape", bound=msgspec.Struct)


def read_as(shape: type[Shape], attributes: Attributes) -> Shape:
    """Many attributes at once, as a struct whose fields are named after them and have defaults."""
    try:
        return msgspec.convert(attributes, shape)
    except msgspec.ValidationError:
        fitting = {name: value for name, value in attributes.items() if _fits(shape, name, value)}
        return msgspec.convert(fitting, shape)


def _fits(shape: type[msgspec.Struct], name: str, value: object) -> bool:
    try:
        msgspec.convert({name: value}, shape)
    except msgspec.ValidationError:
        return False
    return True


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


def labels_of(attributes: Attributes) -> dict[str, Any]:
    prefix = names.LABEL_PREFIX
    return {name.removeprefix(prefix): value for name, value in attributes.items() if name.startswith(prefix)}


def stop_reason_of(attributes: Attributes) -> str | None:
    finish_reasons = list_of(attributes.get(names.FINISH_REASONS))
    return label_of(attributes, names.STOP_REASON) or (text_of(finish_reasons[0]) if finish_reasons else None)


def has_usage(attributes: Attributes) -> bool:
    return names.INPUT_TOKENS in attributes or names.OUTPUT_TOKENS in attributes


def is_partial(chat: Step) -> bool:
    """Whether a call was billed for more than its span tells of. One that the API refused was not billed."""
    attributes = chat.attributes
    if has_usage(attributes) or names.USAGE_PARTIAL in attributes:
        return attributes.get(names.USAGE_PARTIAL) is True
    return not chat.failed or label_of(attributes, names.ERROR_TYPE) in _LEFT_RUNNING


def duration_ms(step: Step) -> float:
    return ((step.end_ns or step.start_ns) - step.start_ns) / 1e6


RESULTS = frozenset((names.TOOL_RESULT, names.SDK_TOOL_RESULT))
MESSAGES = frozenset((names.INPUT_MESSAGES, names.OUTPUT_MESSAGES))
CONTENT = RESULTS | MESSAGES | {names.TOOL_ARGUMENTS, names.SYSTEM_INSTRUCTIONS, names.TOOL_DEFINITIONS}


def mask_secrets(step: Step) -> None:
    """Other tracers record content as it is."""
    content = CONTENT.intersection(step.attributes)
    if not content and not step.status_message:
        return
    step.status_message = step.status_message and Scrubber().text(step.status_message)
    for name in content:
        value = step.attributes[name]
        if name in MESSAGES and isinstance(value, list):
            step.attributes[name] = [Scrubber().value(message) for message in value]
        else:
            step.attributes[name] = Scrubber().value(value)
