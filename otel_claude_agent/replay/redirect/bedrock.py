"""botocore and aiobotocore. A request to Claude gets the replay's URL in place of a signature."""

from typing import Any
from urllib.parse import unquote, urlsplit

from otel_claude_agent.core.patching import Arguments, Keywords, Patches
from otel_claude_agent.replay.redirect import NOT_REDIRECTED
from otel_claude_agent.replay.redirect.calls import is_for_claude
from otel_claude_agent.wire.routes import route_of


def apply(patches: Patches, url: str) -> None:
    def sign(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if _redirect(url, *args, **kwargs) else wrapped(*args, **kwargs)

    async def sign_async(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if _redirect(url, *args, **kwargs) else await wrapped(*args, **kwargs)

    def proxy_for(wrapped: Any, _: Any, args: Arguments, kwargs: Keywords) -> Any:
        return None if str((*args, *kwargs.values())[0]).startswith(f"{url}/") else wrapped(*args, **kwargs)

    if patches.library.startswith("aio"):
        patches.wrap(patches.library, "AioRequestSigner.sign", sign_async, without_it=NOT_REDIRECTED)
        return
    patches.wrap(patches.library, "RequestSigner.sign", sign, without_it=NOT_REDIRECTED)
    sessions = "botocore.httpsession"
    patches.after_import(
        sessions, lambda: patches.wrap(sessions, "ProxyConfiguration.proxy_url_for", proxy_for)
    )


def _redirect(url: str, operation_name: str, request: Any, *_: Any, **__: Any) -> bool:
    """False if it is not for Claude."""
    path = urlsplit(request.url).path
    called = unquote(path).removesuffix("/count-tokens") + "/invoke" * (operation_name == "CountTokens")
    route = route_of(called)
    if not (route and route.is_bedrock and is_for_claude(route, _body(request))):
        return False
    request.url = url + path
    return True


def _body(request: Any) -> bytes:
    data = request.data
    if hasattr(data, "read"):
        position, content = data.tell(), data.read()
        data.seek(position)
        data = content
    return data.encode() if isinstance(data, str) else bytes(data or b"")
