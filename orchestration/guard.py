"""ASGI middleware that serves nothing without the token, and nothing to another web site."""

import hashlib
import hmac
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

TOKEN_VARIABLE = "HEADWATER_CONSOLE_TOKEN"

# Any port will do, so that a tunnel may forward another. Any other name may be DNS rebinding.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


class TokenGuard:
    """Admit a request that has the token as a bearer header, or the cookie that stands for it.

    A link with `?token=` sets the cookie. Browsers send a host's cookies to all of its ports, so
    one link opens every server that has the same token and `cookie_name`. Other origins' pages may
    link only to the paths that match `linkable`.
    """

    def __init__(self, app: ASGIApp, token: str, cookie_name: str, linkable: str = "/") -> None:
        self._app, self._token, self._cookie_name = app, token, cookie_name
        self._linkable = re.compile(linkable)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if response is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)  # the handshake fails with status 403
        else:
            await response(scope, receive, send)

    def _tokens(self) -> Mapping[str, str | None]:
        """Map each valid token to the name of its holder, or to None for the project's own."""
        return {self._token: None}

    def _public_url(self) -> str | None:
        """Return the address of a proxy that may stand in front."""
        return None

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """Return the response to give in place of the app's, or None to let the request pass."""
        host, public = request.headers.get("host", ""), urlsplit(self._public_url() or "")
        origins = {f"http://{host}"} if _LOOPBACK.fullmatch(host) else set()
        if public.netloc and (origins or host == public.netloc):
            origins.add(f"{public.scheme}://{public.netloc}")
        if not origins or self._is_cross_origin(request, origins):
            return PlainTextResponse("Requests from or for another site are refused.", 403)
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        bearer = credentials if scheme.lower() == "bearer" else None
        for token, holder in self._tokens().items():
            cookie = hmac.new(token.encode(), b"cookie", hashlib.sha256).hexdigest()
            if _matches(request.query_params.get("token"), token):
                return self._sign_in(request, cookie)
            has_cookie = bearer is None and _matches(request.cookies.get(self._cookie_name), cookie)
            if _matches(bearer, token) or (has_cookie and "token" not in request.query_params):
                request.scope["token_holder"] = holder
                return None
        advice = "Open the link that Headwater printed, or send its token as a bearer token."
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})

    def _sign_in(self, request: HTTPConnection, cookie: str) -> Response:
        url = request.url.remove_query_params("token")
        response = RedirectResponse(
            url.replace(scheme="", netloc="", path=f"/{url.path.lstrip('/')}"), 303
        )
        # With "strict", a link in somebody's mail would lead to a page that gets no cookie.
        response.set_cookie(self._cookie_name, cookie, httponly=True, samesite="lax")
        return response

    def _is_cross_origin(self, request: HTTPConnection, origins: set[str]) -> bool:
        """Say whether another origin's page made the request, other than by a permitted link.

        A page on another port counts as the same site, so it gets the cookie sent, and its images
        and links carry no `Origin`. `Sec-Fetch-Site` gives those away.
        """
        headers = request.headers
        if "origin" in headers:
            return headers["origin"] not in origins
        is_link = headers.get("sec-fetch-dest") == "document"
        is_permitted = is_link and self._linkable.fullmatch(request.scope["path"])
        return headers.get("sec-fetch-site") in ("same-site", "cross-site") and not is_permitted


def _matches(offered: str | None, secret: str) -> bool:
    return offered is not None and hmac.compare_digest(offered.encode(), secret.encode())
