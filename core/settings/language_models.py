"""How to reach a language model that judges, labels or answers."""

from typing import Annotated, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, model_validator

from headwater.settings.table import Count, Positive, Table


class ModelAccess(Table):
    """A language model that other settings can name, on this machine or behind an endpoint."""

    model: str
    """A Hugging Face name or folder or, with `url`, the name that the endpoint knows it by."""
    url: str | None = None
    """An OpenAI-compatible endpoint, such as `http://127.0.0.1:8080/v1`."""
    api_key_variable: str | None = None
    """The environment variable that holds the endpoint's key."""
    send_unminimized: bool = False
    """Let text that may hold personal data go to an endpoint on another machine."""
    timeout: Positive = 120.0
    """Seconds to wait for one answer from the endpoint."""
    retries: Annotated[int, Field(ge=0)] = 4
    """Retries of a request after a time-out, a lost connection, a 429 or a 5xx."""
    concurrency: Count = 4
    """Requests to the endpoint that may be in flight at once."""

    @model_validator(mode="after")
    def _validate_url(self) -> Self:
        if self.url is not None:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url must start with http:// or https:// and name a host")
            has_other_query = parse_qs(parts.query, keep_blank_values=True).keys() - {"api-version"}
            if parts.username or parts.password or has_other_query:
                raise ValueError("url is recorded in lineage, so give a key by api_key_variable")
        return self
