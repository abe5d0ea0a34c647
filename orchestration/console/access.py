"""Who a request comes from, and what that user may do."""

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from headwater.errors import HeadwaterError
from headwater.orchestration.guard import TokenGuard
from headwater.settings.console import Role
from headwater.settings.loading import load_settings


@dataclass(frozen=True)
class User:
    name: str
    roles: frozenset[Role]

    def may(self, role: Role) -> bool:
        return role in self.roles or (role == "read" and bool(self.roles))


OWNER = User("owner", frozenset(get_args(Role)))  # whoever has the project's token


def token_of(user: str, project_token: str) -> str:
    """Derive a user's own token, which opens neither Dagster nor MLflow."""
    return hmac.new(project_token.encode(), f"user {user}".encode(), hashlib.sha256).hexdigest()


class ConsoleGuard(TokenGuard):
    """Admit the owner and the users in `[console]`, as the settings list them now."""

    def __init__(self, app: ASGIApp, token: str, cookie_name: str, folder: Path) -> None:
        super().__init__(
            app, token, cookie_name, linkable=r"/(?!api/).*"
        )  # no page changes anything
        self._folder = folder

    def _intercept(self, request: HTTPConnection) -> Response | None:
        try:
            self._settings = load_settings(self._folder).console
        except HeadwaterError:
            return PlainTextResponse("headwater.toml is wrong. `headwater status` says how.", 503)
        if refusal := super()._intercept(request):
            return refusal
        is_browser = "authorization" not in request.headers
        if is_browser and request.scope["method"] != "GET" and "origin" not in request.headers:
            return PlainTextResponse("A form must come from one of the console's pages.", 403)
        name, header = request.scope["token_holder"], self._settings.user_header
        if name is None and header is None:
            user = OWNER
        else:
            # Only the proxy has the project's token. Two values would mean that it added to one.
            named = [name] if name else request.headers.getlist(header or "")
            name = named[0] if len(named) == 1 else ""
            user = User(name, frozenset(self._settings.users.get(name, ())))
        request.scope["user"] = user
        return None if user.roles else PlainTextResponse("You have no role in console.users.", 403)

    def _tokens(self) -> Mapping[str, str | None]:
        personal = {token_of(user, self._token): user for user in self._settings.users}
        return {**super()._tokens(), **personal}

    def _public_url(self) -> str | None:
        return self._settings.url
