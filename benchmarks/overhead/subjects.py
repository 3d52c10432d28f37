"""Who is measured, and how each is installed and switched on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module

# The peers demand this release of OpenTelemetry.
PINS = (
    "anthropic==2.25.0",
    "boto3==1.45.11",
    "httpx==0.29.0",
    "httpx2==2.18.4",
    "pydantic==2.14.4",
    "opentelemetry-sdk==1.45.2",
    "opentelemetry-exporter-otlp==1.45.2",
    "opentelemetry-instrumentation-genai-anthropic==1.3b0",
    "opentelemetry-instrumentation-genai-bedrock==1.3b0",
    "opentelemetry-instrumentation-botocore==0.66b2",
    "opentelemetry-instrumentation-anthropic==0.62.4",
    "opentelemetry-instrumentation-bedrock==0.62.4",
    "openinference-instrumentation-anthropic==3.1.0",
    "openinference-instrumentation-bedrock==0.1.61",
)
# Never dialled: the clients answer from memory.
BASE_URL = "http://127.0.0.1:9"
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def scratch_variables(home: str) -> dict[str, str]:
    # Not at the top: `first_call` times the import of our package.
    from otel_claude_agent.testing import clean_environment

    return clean_environment(home, BASE_URL, AWS_EC2_METADATA_DISABLED="true")


@dataclass(frozen=True)
class Subject:
    name: str
    title: str
    instrumentors: Mapping[str, str | None]
    """For each library that it traces, the module that has its instrumentor, if it needs one."""
    sdk_tracing: bool = False
    content_on: Mapping[str, str] = field(default_factory=dict)
    content_off: Mapping[str, str] = field(default_factory=dict)

    def instrument(self, library: str, *, content: bool) -> None:
        os.environ.update(self.content_on if content else self.content_off)
        if name := self.instrumentors[library]:
            module = import_module(name)
            instrumentor = f"{name.rpartition('.')[2].capitalize()}Instrumentor"
            (module if self is OURS else getattr(module, instrumentor)()).instrument()


def _both(package: str) -> dict[str, str | None]:
    return {"anthropic": f"{package}.anthropic", "boto3": f"{package}.bedrock"}


_LIBRARIES = ("anthropic", "boto3", "httpx")

OURS = Subject(
    "ours",
    "Ours",
    dict.fromkeys(_LIBRARIES, "otel_claude_agent"),
    # The SDK traces by default, and taking that over is part of our cost.
    sdk_tracing=True,
    content_on={_CAPTURE: "SPAN_ONLY"},
)
PEERS = (
    Subject(
        "sdk",
        "SDK's own",
        {"anthropic": None},
        sdk_tracing=True,
        content_on={"ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content"},
    ),
    Subject(
        "official",
        "Official",
        _both("opentelemetry.instrumentation.genai"),
        content_on={_CAPTURE: "SPAN_ONLY"},
    ),
    Subject(
        "traceloop",
        "Traceloop",
        _both("opentelemetry.instrumentation"),
        content_off={"TRACELOOP_TRACE_CONTENT": "false"},
    ),
    Subject(
        "openinference",
        "OpenInference",
        _both("openinference.instrumentation"),
        content_off={"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"},
    ),
    Subject(
        "botocore",
        "botocore",
        {"boto3": "opentelemetry.instrumentation.botocore"},
        content_on={_CAPTURE: "true"},
    ),
)
BASELINE = Subject("baseline", "Untraced", dict.fromkeys(_LIBRARIES))
CONTROL = Subject("control", "A/A", dict.fromkeys(_LIBRARIES))
"""A second baseline: whatever it adds is noise."""

SUBJECTS = {subject.name: subject for subject in (BASELINE, OURS, *PEERS, CONTROL)}
