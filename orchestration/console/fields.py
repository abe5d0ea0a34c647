"""The fields that the forms and the JSON API take."""

from datetime import date
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from headwater.settings.table import Value


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, values: Any) -> Any:
        is_object = isinstance(values, dict)
        return (
            {name: value for name, value in values.items() if value != ""} if is_object else values
        )


class Target(Fields):
    """Some rows, named as the command line names them."""

    subject: Value | None = None
    row: str | None = None
    mention: str | None = None
    source: str | None = None


class Trace(Target):
    model: Value | None = None


class Terms(Fields):
    """What a request asks for, and its details."""

    action: Literal["erase", "restrict", "hold"] = "erase"
    reference: Value | None = None
    received: date | None = None

    def options(self) -> dict[str, Any]:
        """Return the fields as `Project.open_request` takes them."""
        flags = {"restrict": self.action == "restrict", "legal_hold": self.action == "hold"}
        return self.model_dump(exclude={"action"}) | flags


class NewRequest(Target, Terms):
    pass


class Erasure(Fields):
    """The recorded requests to complete, or the rows that are past their retention."""

    requests: list[str] = []
    expired: bool = False

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if bool(self.requests) == self.expired:
            raise ValueError("give either the ids of `requests`, or `expired`")
        return self


class Decision(Fields):
    model: str = "policy"
    reason: str = ""
