"""While a redirect is on, a request of botocore's to Claude gets its URL in place of a signature.

| Private part | Without it |
|---|---|
| `RequestSigner.sign`, `AioRequestSigner.sign` | A warning, and calls are not redirected |
| `ProxyConfiguration.proxy_url_for` | Redirected calls go to the program's proxy |
"""

from typing import Any
from urllib.parse import unquote, urlsplit

from otel_claude_agent.control.policies import redirect_url
from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.integrations.bedrock.payloads import peek
from otel_claude_agent.integrations.redirecting import NOT_REDIRECTED, is_for_claude
from otel_claude_agent.wire.routes import route_of


def apply(patches: Patches) -> None:
    if patches.library.startswith("aio"):
        patches.wrap("aiobotocore.signers", "AioRequestSigner.sign", _sign_async, without_it=NOT_REDIRECTED)
    else:
        patches.wrap("botocore.signers", "RequestSigner.sign", _sign, without_it=NOT_REDIRECTED)
        patches.wrap("botocore.httpsession", "ProxyConfiguration.proxy_url_for", _proxy_for)


def _sign(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if _redirect(*args, **kwargs) else wrapped(*args, **kwargs)


async def _sign_async(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    return None if _redirect(*args, **kwargs) else await wrapped(*args, **kwargs)


def _proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
    url, target = redirect_url(), str((*args, *kwargs.values())[0])
    return None if url and target.startswith(f"{url}/") else wrapped(*args, **kwargs)


def _redirect(operation_name: str, request: Any, *_: Any, **__: Any) -> bool:
    """Whether the request was for Claude, and now has the redirect's URL."""
    url = redirect_url()
    if url is None:
        return False
    path = urlsplit(request.url).path
    called = unquote(path)
    if operation_name == "CountTokens":
        called = called.removesuffix("/count-tokens") + "/invoke"
    route = route_of(called)
    if not (route and route.is_bedrock and is_for_claude(route, peek(request.data))):
        return False
    request.url = url + path
    return True
