"""The base class and the field types of the settings' tables."""

from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    model_serializer,
    model_validator,
)

from headwater.hashing import Key

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
SOURCE_PATTERN = r"^[^\s\p{C}]([^\p{C}]{0,126}[^\s\p{C}])?$"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
SourceName = Annotated[str, Field(pattern=SOURCE_PATTERN)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
OneOrMore = Annotated[list[str], Listed]
_NumberAsText = BeforeValidator(lambda cell: str(cell) if isinstance(cell, int | float) else cell)
Value = Annotated[str, _NumberAsText]  # a value in the user's data, such as a class or an id

# Marks a setting that may hold a secret, or people's names or words. Lineage and Dagster's run
# configuration get at most a keyed hash of it.
PRIVATE = "private"
T = TypeVar("T")
Private = Annotated[T, PRIVATE]

SMALL_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Table(BaseModel):
    """A table of headwater.toml. A field's docstring is its entry in the reference."""

    # Former settings, with the values at which they are now fixed. They stay in `model_dump`, so
    # that what was built while they could be set is still fresh.
    retired: ClassVar[dict[str, Any]] = {}

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def masked(self, key: Key) -> dict[str, Any]:
        """Return the settings for lineage, with a keyed hash in place of each private one."""
        values, fields = self.model_dump(), type(self).model_fields
        private = [name for name, field in fields.items() if PRIVATE in field.metadata]
        return values | {name: key.hash("settings", values[name]) for name in private}

    @model_validator(mode="before")
    @classmethod
    def _without_retired(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for name, fixed in cls.retired.items():
            if values.get(name, fixed) != fixed:
                raise ValueError(f"{name} can no longer be set. Remove it")
        return {name: value for name, value in values.items() if name not in cls.retired}

    @model_serializer(mode="wrap")
    def _with_retired(self, dump: Any, info: SerializationInfo) -> Any:
        is_whole = not (info.include or info.exclude_unset)
        return dump(self) | (self.retired if is_whole else {})
