"""Every private part of the SDK that this rests on."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from otel_claude_agent.core.fields import fields_of
from otel_claude_agent.core.guard import warn_once

_CLIENT = "claude_agent_sdk.client"
_QUERY = "claude_agent_sdk._internal.query"
_TRANSPORT = "claude_agent_sdk._internal.transport.subprocess_cli"
_NOTHING_TRACED = "agents are not traced"
_NO_LATE_CLIENTS = "a client that connected before tracing began is not traced"
_NO_PARTIAL_MESSAGES = "the times of model calls are estimated"
_NO_OWN_COMMAND = f"{_NO_PARTIAL_MESSAGES}, and a URL in settings wins over a replay's"
_NOT_STOPPED = "a budget cannot stop a turn that is running"


class Method(NamedTuple):
    """Wrapped on its class."""

    module: str
    name: str
    without_it: str


class Attribute(NamedTuple):
    """Read or replaced on one object, so that a session outlives `uninstrument` unharmed."""

    name: str
    without_it: str

    def of(self, owner: Any) -> Any:
        try:
            return getattr(owner, self.name)
        except AttributeError:
            missing = f"{type(owner).__name__}.{self.name}"
            warn_once(f"this version of claude_agent_sdk has no {missing}, so {self.without_it}")
            return None

    def replace(self, owner: Any, wrap: Callable[[Any], Any]) -> Callable[[], object]:
        """Put `wrap(original)` in its place, if it exists. Returns what undoes that."""
        if (original := self.of(owner)) is None:
            return lambda: None
        own = vars(owner)
        was_own = self.name in own
        own[self.name] = wrap(original)
        return lambda: own.update({self.name: original}) if was_own else own.pop(self.name, None)


CLI_TRANSPORT = (_TRANSPORT, "SubprocessCLITransport")
READER_LOGGER = _QUERY
"""Under another name, an adapter that is open at exit logs the end of its CLI as a crash."""

BUILD_COMMAND = Method(_TRANSPORT, "SubprocessCLITransport._build_command", _NO_OWN_COMMAND)
START = Method(_QUERY, "Query.start", "query() is not traced")
ASK = Method(_CLIENT, "ClaudeSDKClient.query", _NO_LATE_CLIENTS)

CLIENT_QUERY = Attribute("_query", _NO_LATE_CLIENTS)
QUERY_TRANSPORT = Attribute("transport", _NOTHING_TRACED)
QUERY_QUEUE = Attribute("_message_send", _NOTHING_TRACED)
QUERY_CONTROL = Attribute("_handle_control_request", "spans inside a tool do not nest under it")
QUERY_CLOSE = Attribute("close", "a turn that is left early ends only at exit")
QUERY_INTERRUPT = Attribute("interrupt", _NOT_STOPPED)
QUERY_STOP_TASK = Attribute("stop_task", "a budget cannot stop a subagent that runs in the background")
QUERY_SPAWN = Attribute("spawn_task", _NOT_STOPPED)
QUERY_KEEPS_INPUT_OPEN = Attribute("_has_bidirectional_needs", _NOT_STOPPED)
QUERY_STREAM_INPUT = Attribute("stream_input", "a refused prompt of a stream is logged, and not raised")
TRANSPORT_OPTIONS = Attribute("_options", "the CLI is taken to have this process's environment")
TRANSPORT_READ = Attribute("read_messages", _NO_PARTIAL_MESSAGES)
TRANSPORT_WRITE = Attribute("write", _NOTHING_TRACED)


def options_of(transport: Any) -> Mapping[str, Any]:
    return fields_of(TRANSPORT_OPTIONS.of(transport))


def environment_of(transport: Any) -> Mapping[str, str]:
    return environment_with(options_of(transport))


def environment_with(options: Mapping[str, Any]) -> dict[str, str]:
    """The one that the SDK starts the CLI in."""
    return {**os.environ, **fields_of(options.get("env"))}
