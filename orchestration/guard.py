"""ASGI middleware that serves nothing without the token, and nothing to another web site."""

import hashlib
import hmac
import re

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
    one link opens every server that has the same token and `cookie_name`.
    """

    def __init__(self, app: ASGIApp, token: str, cookie_name: str) -> None:
        self._app, self._token, self._cookie_name = app, token, cookie_name
        self._cookie = hmac.new(token.encode(), b"cookie", hashlib.sha256).hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope))
        if response is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)  # the handshake fails with status 403
        else:
            await response(scope, receive, send)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """Return the response to give in place of the app's, or None to let the request pass."""
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host) or _is_cross_origin(request, f"http://{host}"):
            return PlainTextResponse("Requests from or for another site are refused.", 403)
        if _matches(request.query_params.get("token", ""), self._token):
            response = RedirectResponse(request.url.remove_query_params("token"), 303)
            response.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="strict")
            return response
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _matches(credentials, self._token):
            return None
        if _matches(request.cookies.get(self._cookie_name, ""), self._cookie):
            return None
        advice = "Open the link that Headwater printed, or send its token as a bearer token."
        return PlainTextResponse(advice, 401, {"WWW-Authenticate": "Bearer"})


def _is_cross_origin(request: HTTPConnection, origin: str) -> bool:
    """Say whether another origin's page made the request. It may only link to the front page.

    A page on another port counts as the same site, so it gets the cookie sent, and its images and
    links carry no `Origin`. `Sec-Fetch-Site` gives those away.
    """
    headers = request.headers
    if "origin" in headers:
        return headers["origin"] != origin
    opens_front_page = request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site") in ("same-site", "cross-site") and not opens_front_page


def _matches(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(), secret.encode())
