"""Who is measured, and how each is installed and switched on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module

# In every environment, so that the baseline is the same code everywhere.
SHARED_PINS = (
    "anthropic==2.25.0",
    "httpx2==2.18.4",
    "opentelemetry-api==1.45.2",
    "opentelemetry-sdk==1.45.2",
    "pydantic==2.14.4",
)
_INSTRUMENTOR_PINS = ("opentelemetry-instrumentation==0.66b2", "wrapt==2.5.2")
_STANDARD_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}


@dataclass(frozen=True)
class Subject:
    name: str
    title: str
    pins: tuple[str, ...] = ()
    module: str | None = None
    sdk_tracing: bool = False
    content_on: Mapping[str, str] = field(default_factory=dict)
    content_off: Mapping[str, str] = field(default_factory=dict)

    def instrument(self) -> None:
        if self.module is None:
            return
        module = import_module(self.module)
        (module.AnthropicInstrumentor() if self in PEERS else module).instrument()


OURS = Subject(
    "ours",
    "otel-claude-agent",
    (*_INSTRUMENTOR_PINS, "genai-prices==0.4.2"),
    "otel_claude_agent",
    # The SDK traces by default, and taking that over is part of our cost.
    sdk_tracing=True,
    content_on=_STANDARD_CONTENT,
)
PEERS = (
    Subject(
        "sdk",
        "SDK's own",
        sdk_tracing=True,
        content_on={"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"},
    ),
    Subject(
        "official",
        "Official",
        (
            "opentelemetry-instrumentation-genai-anthropic==1.3b0",
            "opentelemetry-util-genai==1.3b0",
            *_INSTRUMENTOR_PINS,
        ),
        "opentelemetry.instrumentation.genai.anthropic",
        content_on=_STANDARD_CONTENT,
    ),
    Subject(
        "traceloop",
        "Traceloop",
        ("opentelemetry-instrumentation-anthropic==0.62.4", *_INSTRUMENTOR_PINS),
        "opentelemetry.instrumentation.anthropic",
        content_off={"TRACELOOP_TRACE_CONTENT": "false"},
    ),
    Subject(
        "openinference",
        "OpenInference",
        (
            "openinference-instrumentation-anthropic==3.1.0",
            "openinference-instrumentation==0.1.86",
            *_INSTRUMENTOR_PINS,
        ),
        "openinference.instrumentation.anthropic",
        content_off={"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"},
    ),
)
# The baseline against itself: whatever it shows is noise.
CONTROL = Subject("control", "A/A")

SUBJECTS = {subject.name: subject for subject in (OURS, *PEERS, CONTROL)}
