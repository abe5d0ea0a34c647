"""Who may use the console, and for what."""

from typing import Annotated, Literal

from pydantic import Field

from headwater.settings.operations import WebAddress
from headwater.settings.table import Listed, Private, SourceName, Table

Role = Literal["read", "privacy", "release"]


class Console(Table):
    """Who may use [the console](console.md), and for what."""

    users: Private[dict[SourceName, Annotated[list[Role], Listed]]] = {}
    """Maps each user's name to their roles: `read`, `privacy` or `release`."""
    user_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")] | None = None
    """The header in which your sign-in proxy names the user. Unset: no header is trusted."""
    url: WebAddress | None = None
    """The address at which users reach that proxy."""
