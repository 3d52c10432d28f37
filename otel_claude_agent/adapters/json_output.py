"""`response_format`: a type, or a JSON schema, bare or wrapped as for Anthropic's or OpenAI's API."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import anthropic
import pydantic

from otel_claude_agent.adapters.errors import UnsupportedFeatureError
from otel_claude_agent.adapters.messages import Json
from otel_claude_agent.core.errors import InputError


class JsonOutput(NamedTuple):
    format: Json
    parse: Callable[[str], Any]


def json_output(response_format: Any) -> JsonOutput:
    parse: Callable[[str], Any] = json.loads
    if response_format in ("json", {"type": "json_object"}):
        raise UnsupportedFeatureError("the API gives JSON only to a schema: pass one, or a type")
    try:
        if isinstance(response_format, Mapping):
            schema = response_format
            if schema.get("type") == "json_schema":
                schema = schema.get("json_schema", schema)["schema"]
        else:
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(response_format)
            schema, parse = adapter.json_schema(), adapter.validate_json
        return JsonOutput({"type": "json_schema", "schema": anthropic.transform_schema(dict(schema))}, parse)
    except (KeyError, ValueError, AssertionError, pydantic.PydanticUserError) as error:
        raise InputError(f"response_format is neither a type nor a usable JSON schema: {error}") from error
