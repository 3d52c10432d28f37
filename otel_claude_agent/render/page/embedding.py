"""Data as JSON that is safe inside a `<script>` element."""

import json

import msgspec


def script_json(value: object) -> str:
    """On one line, and with no `<`, so that no text can end the element."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        # Half of a character, as where a text was cut, has no UTF-8. The slower encoder escapes it.
        text = json.dumps(msgspec.to_builtins(value), separators=(",", ":"))
    return text.replace("<", "\\u003c")
