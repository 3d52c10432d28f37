"""An error answer of any endpoint, as a `Failure`."""

from collections.abc import Mapping
from typing import Any

from otel_claude_agent.core.fields import code_of, fields_of, text_of
from otel_claude_agent.core.records import Failure, error_code_in
from otel_claude_agent.wire.reported import Header

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
"""The API's error type for each status, for an answer whose body was not seen."""


def failure_of(status: int, header: Header, body: Mapping[str, Any] | None) -> Failure:
    """Named by the API's error type if there is one, else by the status. `body` is None if nobody read it."""
    error = fields_of(fields_of(body).get("error"))
    on_bedrock = (header("x-amzn-errortype") or "").partition(":")[0]
    usual = ERROR_TYPES.get(status) if body is None else None
    names = (error.get("type"), on_bedrock, error.get("status"), error.get("code"), usual)
    return Failure(
        next(filter(None, map(code_of, names)), str(status)),
        text_of(error.get("message") or fields_of(body).get("message")),
        status if status >= 300 else None,
        error_code=error_code_in(error),
    )
