"""The switch by which each library and program turns prompt caching on, as a line that can be pasted.

`tests/stacks/test_switches.py` pastes the libraries' lines into real apps. The programs' flags are those of
aider 0.86 and llm 0.38.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from otel_claude_agent.cache.breakpoint_positions import BreakpointPosition, Rule
from otel_claude_agent.cache.prompt import MESSAGES, SYSTEM, TOOLS
from otel_claude_agent.core import frameworks
from otel_claude_agent.core.records import BEDROCK, VERTEX
from otel_claude_agent.runs.calls import CallRow
from otel_claude_agent.wire import routes

Marks = frozenset[BreakpointPosition]
"""The breakpoints that a switch adds."""

_TOOLS, _SYSTEM, HISTORY = (
    frozenset([BreakpointPosition(section, Rule.FROM_END)]) for section in (TOOLS, SYSTEM, MESSAGES)
)
ITS_OWN_CHOICE: Marks = frozenset()
"""Stands for the breakpoints of a program that chooses them in a way that is not simulated."""

_TTL = "<ttl>"


class Client(NamedTuple):
    """A way of calling Claude, and how an app that uses it asks for breakpoints."""

    name: str
    known_by: set[str]
    """The frameworks, the request's format and the provider that a call has to have."""
    switches: Mapping[Marks, str]
    lifetimes: tuple[str, str] | None = None
    """What takes the place of `<ttl>` in its code, for 5 minutes and for an hour."""
    breakpoint: str | None = None
    """How one is placed by hand."""
    caveat: str = ""
    """When a program's flag does nothing."""

    def code(self, template: str, *, for_an_hour: bool = False) -> str:
        return template.replace(_TTL, self.lifetimes[for_an_hour]) if self.lifetimes else template


_JSON_TTL = "", ', "ttl": "1h"'
_EPHEMERAL = '{"type": "ephemeral"<ttl>}'
_MARKED_BLOCK = f'{{"type": "text", "text": ..., "cache_control": {_EPHEMERAL}}}'
_MARKED_SYSTEM = f'system=[{{"type": "text", "text": system, "cache_control": {_EPHEMERAL}}}]'
_CACHE_POINT = '{"cachePoint": {"type": "default"<ttl>}}'


def _combined(call: str, system: str, history: str) -> dict[Marks, str]:
    """The switches of a call that takes either part, or both, in place of its `%s`."""
    return {_SYSTEM: call % system, HISTORY: call % history, _SYSTEM | HISTORY: call % f"{system}, {history}"}


def _sdk(method: str, known_by: set[str]) -> Client:
    switches = _combined(f"client.{method}(..., %s)", _MARKED_SYSTEM, f"cache_control={_EPHEMERAL}")
    return Client("the Anthropic SDK", known_by, switches, _JSON_TTL, _MARKED_BLOCK)


def _by_hand(provider: str) -> Client:
    """Not every model there takes `cache_control` for the whole request."""
    return Client("the Messages API", {provider, routes.MESSAGES}, {}, _JSON_TTL, _MARKED_BLOCK)


def _pydantic_ai(known_by: set[str], system: str, history: str) -> Client:
    switches = _combined("Agent(..., model_settings={%s})", f'"{system}": <ttl>', f'"{history}": <ttl>')
    return Client("pydantic-ai", {frameworks.PYDANTIC_AI, *known_by}, switches, ("True", '"1h"'))


def _langchain_agent(package: str, middleware: str) -> Client:
    code = (
        f"from {package}.middleware import {middleware}\ncreate_agent(..., middleware=[{middleware}(<ttl>)])"
    )
    known_by = {frameworks.LANGCHAIN, frameworks.LANGCHAIN_AGENT, package}
    return Client("LangChain", known_by, {_TOOLS | _SYSTEM | HISTORY: code}, ("", 'ttl="1h"'))


def _langchain_model(known_by: set[str], marks: Marks, breakpoint: str) -> Client:
    switches = {marks: f"model.invoke(..., cache_control={_EPHEMERAL})"}
    return Client("LangChain", {frameworks.LANGCHAIN, *known_by}, switches, _JSON_TTL, breakpoint)


def _strands(model: str, known_by: set[str]) -> Client:
    call = (
        "from strands.models import CacheConfig\n"
        f'{model}(..., cache_config=CacheConfig(strategy="auto"%s<ttl>))'
    )
    switches = {_TOOLS | _SYSTEM | HISTORY: call % "", _TOOLS | _SYSTEM: call % ", messages_ttl=False"}
    return Client("Strands", {frameworks.STRANDS, *known_by}, switches, ("", ', ttl="1h"'))


def _on_litellm(name: str, framework: str, call: str) -> Client:
    points = '{"location": "message", "role": "system"<ttl>}', '{"location": "message", "index": -1<ttl>}'
    lifetimes = "", ', "control": {"type": "ephemeral", "ttl": "1h"}'
    return Client(name, {framework, frameworks.LITELLM}, _combined(call, *points), lifetimes)


_CLIENTS = (
    Client(
        "aider",
        {frameworks.AIDER},
        {ITS_OWN_CHOICE: "aider --cache-prompts"},
        caveat='If aider does not know the model by this name, also set "cache_control: true" for it '
        "in .aider.model.settings.yml.",
    ),
    Client("llm", {frameworks.LLM}, {HISTORY: "llm -o cache 1"}),
    _langchain_agent(frameworks.LANGCHAIN_ANTHROPIC, "AnthropicPromptCachingMiddleware"),
    _langchain_agent(frameworks.LANGCHAIN_AWS, "BedrockPromptCachingMiddleware"),
    _langchain_model({frameworks.LANGCHAIN_AWS, routes.CONVERSE}, _TOOLS | _SYSTEM | HISTORY, _CACHE_POINT),
    _langchain_model({frameworks.LANGCHAIN_ANTHROPIC}, HISTORY, _MARKED_BLOCK),
    _pydantic_ai({routes.CONVERSE}, "bedrock_cache_instructions", "bedrock_cache_messages"),
    _pydantic_ai({routes.MESSAGES}, "anthropic_cache_instructions", "anthropic_cache"),
    _strands("BedrockModel", {routes.CONVERSE}),
    _strands("AnthropicModel", {routes.MESSAGES}),
    _on_litellm(
        "smolagents", frameworks.SMOLAGENTS, "LiteLLMModel(..., cache_control_injection_points=[%s])"
    ),
    _on_litellm(
        "OpenAI Agents",
        frameworks.OPENAI_AGENTS,
        'Agent(..., model_settings=ModelSettings(extra_args={"cache_control_injection_points": [%s]}))',
    ),
    _on_litellm(
        "LiteLLM", frameworks.LITELLM, "litellm.completion(..., cache_control_injection_points=[%s])"
    ),
    Client(
        "boto3",
        {frameworks.BOTO3, routes.CONVERSE},
        _combined(
            "client.converse(..., %s)",
            f"system=[*system, {_CACHE_POINT}]",
            "messages=[*messages[:-1], "
            f'{{**messages[-1], "content": [*messages[-1]["content"], {_CACHE_POINT}]}}]',
        ),
        _JSON_TTL,
        _CACHE_POINT,
    ),
    _by_hand(BEDROCK),
    _by_hand(VERTEX),
    _sdk("beta.messages.tool_runner", {frameworks.TOOL_RUNNER}),
    _sdk("messages.create", {routes.MESSAGES}),
)
_TAKE_REQUESTS_AS_THEY_ARE = {frameworks.BOTO3, frameworks.TOOL_RUNNER}
"""An app that calls one of these writes the request's blocks itself."""


def client_of(call: CallRow) -> Client | None:
    """What the app called. None if no line is known that would work there."""
    if call.by_agent or call.request_format == routes.CHAT_COMPLETIONS:
        return None
    facts = {*call.frameworks, call.request_format, call.provider}
    for client in _CLIENTS:
        if client.known_by <= facts and (
            writes_its_own_blocks(call) or call.frameworks[0] in client.known_by
        ):
            return client
    return None


def writes_its_own_blocks(call: CallRow) -> bool:
    """False where a framework makes the request out of the app's messages."""
    return _TAKE_REQUESTS_AS_THEY_ARE.issuperset(call.frameworks)
