"""Errors that are the user's to fix. Each message is one line that names the cause."""


class InputError(ValueError):
    """A setting or a file cannot be used."""


class MissingExtraError(ImportError):
    """A feature needs an optional dependency."""


class RequestRefusedError(Exception):
    """A policy, such as a budget, kept a call from being sent."""

    error_type = "request_refused"
    """What the call's span has as its `error.type`."""


def require_extra(module: str, extra: str) -> None:
    import importlib.util

    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(f"{module} is not installed: install the extra otel-claude-agent[{extra}]")
