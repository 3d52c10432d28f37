"""What a program hands to a botocore client."""

from typing import Any


def operation_and_parameters(operation_name: str, api_params: Any) -> tuple[str, Any]:
    """Takes the arguments of `_make_api_call`, by position or by name."""
    return operation_name, api_params


def peek(body: Any) -> bytes:
    """The bytes of an InvokeModel body. A file is read only if it can be put back as it was."""
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    if isinstance(body, (bytes, bytearray)):
        return bytes(body)
    try:
        position = body.tell()
        body.seek(position)
        content = body.read()
        body.seek(position)
    except (AttributeError, OSError, ValueError):
        return b""
    return peek(content)
