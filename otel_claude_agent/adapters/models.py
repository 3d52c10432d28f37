"""An adapter's defaults, and what the API accepts for each model."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.pricing.releases import release_of

DEFAULT_MODEL = "claude-sonnet-5-6"
DEFAULT_MAX_TOKENS = 32_000
DEFAULT_TIMEOUT_SECONDS = 600.0
DEFAULT_MAX_RETRIES = 2
DEFAULT_MAX_TURNS = 50
"""Model calls in one tool loop."""

SAMPLING_PARAMETERS = ("temperature", "top_p", "top_k")
_LAST_WITH_SAMPLING = (4, 6)
_FIRST_WITH_JSON_OUTPUT = (4, 5)
_FIRST_WITHOUT_FORCED_TOOLS = {"fable": (5, 1), "mythos": (5, 1), "opus": (5, 5), "sonnet": (5, 5)}
_FIRST_WITH_SYSTEM_MESSAGES = (4, 8)


def takes_sampling(model: str) -> bool:
    release = release_of(model)
    return release is None or release.version <= _LAST_WITH_SAMPLING


def takes_forced_tools(model: str) -> bool:
    release = release_of(model)
    return release is None or release.version < _FIRST_WITHOUT_FORCED_TOOLS.get(release.family, (6, 0))


def gives_json_output(model: str) -> bool:
    release = release_of(model)
    return release is not None and release.version >= _FIRST_WITH_JSON_OUTPUT


def takes_system_messages(model: str) -> bool:
    """Whether a message in the middle of a conversation may have the role `system`."""
    release = release_of(model)
    return release is not None and release.version >= _FIRST_WITH_SYSTEM_MESSAGES


def check_sampling(parameters: Mapping[str, Any]) -> None:
    """The newer models accept only the value that changes nothing."""
    model = parameters.get("model", "")
    refused = [name for name in SAMPLING_PARAMETERS if name in parameters]
    refused = [name for name in refused if name == "top_k" or parameters[name] != 1]
    if refused and not takes_sampling(model):
        raise UnsupportedFeatureError(
            f"{model} does not take {' or '.join(refused)}: leave it out, or use a model up to 4.6"
        )
