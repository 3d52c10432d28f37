"""Errors that are the user's to fix. Each message is one line that names the cause."""


class InputError(ValueError):
    """A setting or a file cannot be used."""


class MissingExtraError(ImportError):
    """A feature needs an optional dependency."""


class RequestRefusedError(Exception):
    """A policy, such as a budget, kept a call from being sent."""

    error_type = "request_refused"
    """What the call's span has as its `error.type`."""


class BudgetExceededError(RequestRefusedError):
    """A call was not sent, because a budget is spent or cannot be kept. The message says which."""

    error_type = "budget_exceeded"

    def __init__(self, message: str, limit_usd: float | None = None, spent_usd: float | None = None) -> None:
        super().__init__(message)
        self.limit_usd = limit_usd
        self.spent_usd = spent_usd
        """None if the call was refused before the amount was known."""


def require_extra(module: str, extra: str) -> None:
    """Raise `MissingExtraError` unless the module, which that extra installs, can be imported."""
    import importlib.util

    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(f"{module} is not installed: install the extra otel-claude-agent[{extra}]")
