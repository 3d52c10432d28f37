"""Which requests are calls to Claude, and in which format.

Every request of a program's HTTP clients is held against this, so it is quick and imports nothing of ours.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

MESSAGES, CONVERSE, CHAT_COMPLETIONS = "messages", "converse", "chat_completions"

_ENDINGS = (
    "/v1/messages",
    "/chat/completions",
    "/invoke",
    "/invoke-with-response-stream",
    "/converse",
    "/converse-stream",
    "rawPredict",
    "streamRawPredict",
)
_BEDROCK = re.compile(r"(.*?)/model/(.+)/(invoke|converse)(-with-response-stream|-stream)?")
_VERTEX = re.compile(r"(.*)/models/(.+):(?:rawPredict|streamRawPredict)")
_CLAUDE = re.compile(r"claude|(?:^|/)(?:haiku|sonnet|opus)(?:$|-\d)")
_MODEL_FIELD = re.compile(rb'"model": ?"([^"]*)"')
_EARLY_MODEL_FIELD = re.compile(rb"\{[^{\[]{0,200}?" + _MODEL_FIELD.pattern)
_OPAQUE_ON_BEDROCK = (":application-inference-profile/", ":provisioned-model/")


class Route(NamedTuple):
    """What the path of a request says: its format, and on a cloud its model."""

    format: str
    base_path: str
    """What comes before the API's own path."""
    model: str | None = None
    """None where the body names it."""
    is_stream: bool = False
    """Whether the path asks for a stream. Elsewhere the body does."""
    is_bedrock: bool = False
    is_vertex: bool = False


def route_of(target: str) -> Route | None:
    """For a path as it is sent, with its escapes and its query. None if no model is called there."""
    path = target.partition("?")[0]
    return _route_of(path) if path.endswith(_ENDINGS) else None


def route_of_url(url: str) -> Route | None:
    return route_of("/" + url.partition("?")[0].split("/", 3)[-1])


@functools.lru_cache(maxsize=256)
def _route_of(escaped: str) -> Route | None:
    path = unquote(escaped)
    if path.endswith("/chat/completions"):
        return Route(CHAT_COMPLETIONS, path.removesuffix("/chat/completions"))
    if path.endswith("/v1/messages"):
        return Route(MESSAGES, path.removesuffix("/v1/messages"))
    if found := _BEDROCK.fullmatch(path):
        base, model, action, stream = found.groups()
        return Route(MESSAGES if action == "invoke" else CONVERSE, base, model, bool(stream), True)
    if (found := _VERTEX.fullmatch(path)) and found[2] != "count-tokens":
        return Route(MESSAGES, found[1], found[2], is_vertex=True)
    return None


@functools.lru_cache(maxsize=256)
def is_claude(model: str) -> bool:
    return _CLAUDE.search(model.lower()) is not None


def hides_model(model: str) -> bool:
    """Whether it is one of Bedrock's ARNs that do not say which model is behind them."""
    return model.startswith("arn:") and any(kind in model for kind in _OPAQUE_ON_BEDROCK)


def is_claude_call(route: Route, model: str, body: Mapping[str, Any]) -> bool:
    """Whether the call is followed as one to Claude.

    Behind an ARN that hides its model, InvokeModel's body tells: only Claude takes an `anthropic_version`.
    A Converse body does not. Its call counts, since leaving it out could make the totals too low unnoticed.
    """
    if not hides_model(model):
        return is_claude(model)
    return route.format == CONVERSE or "anthropic_version" in body


def may_call_claude(route: Route, body: bytes) -> bool:
    """False if the model is another one. Parsing a long body would cost far more than this search."""
    if route.model is not None:
        return is_claude(route.model) or hides_model(route.model)
    # A tool's schema or the metadata may have such a field too. The request's own is known by its place:
    # before any list or object, straight after the messages, or after the last object.
    found = _EARLY_MODEL_FIELD.match(body)
    if found is None:
        start = body.rfind(b'"model"')
        if body.endswith((b"],", b"], "), 0, start) or body.find(b"}", start, -1) < 0:
            found = _MODEL_FIELD.match(body, start)
    return found is None or is_claude(found[1].decode("latin-1"))
