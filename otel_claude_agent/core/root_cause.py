"""The reason for a failed request, in a few words."""

from http.client import BadStatusLine


def root_cause(error: BaseException) -> str:
    """Such as "Connection refused". The errors around it are long, and may quote a URL with its secrets."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    # A connection that was closed without an answer is an OSError too.
    if isinstance(error, BadStatusLine) and not isinstance(error, OSError):
        return "the answer was not HTTP, so this may be a gRPC port"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
