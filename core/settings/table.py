"""What every table of settings is made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
SOURCE_PATTERN = r"^[^\s\p{C}]([^\p{C}]{0,126}[^\s\p{C}])?$"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
SourceName = Annotated[str, Field(pattern=SOURCE_PATTERN)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
OneOrMore = Annotated[list[str], Listed]

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )
