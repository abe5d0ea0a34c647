"""The settings of a source of feedback: where it is, how to read it, and on what terms."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, Name, OneOrMore, Positive, Table

FieldName = Literal[
    "prompt", "system", "tools", "chosen", "rejected",
    "response_a", "response_b", "conversation_a", "conversation_b", "winner", "model_a", "model_b",
    "replies", "ranked_replies", "scores", "ranks", "order",
    "completion", "edited", "messages", "last_message", "label", "rating", "feedback", "model",
    "user_turns", "assistant_turns", "turn_ratings", "conversation_id", "turn", "role", "content",
    "message_id", "parent_id", "deleted", "steps", "reward",
]  # fmt: skip
MAX_REPLIES = 32  # to one prompt, since every two of them make a pair
TERMS = {"licence", "legal_basis", "purpose", "retention_days"}  # a source's rows carry these
Origin = Literal["public", "licensed", "private", "crawled", "users", "synthetic", "other"]

_CREDENTIAL = re.compile(
    r"(?i)://[^/@]*:(?!\$)[^/@]+@|://.*[?&][\w-]*(password|token|secret|signature|sig|key)=(?!\$)"
)


class Join(Table):
    """A second file, whose matching row becomes a field with this table's name."""

    path: str
    """The file to join, relative to the project."""
    on: Annotated[dict[str, str], Field(min_length=1)]
    """Maps each field of the source, or `messages[].id`, to the joined field that must equal it."""


class Source(Table):
    """One source of feedback. Its files are read where they lie."""

    path: Annotated[OneOrMore, Field(min_length=1)]
    """A file, a folder, a pattern, or the address of a bucket, database or data set; or a list."""
    query: str | None = None
    """For a database, the SQL that selects the rows. For MLflow, the experiment's name."""
    cursor_field: str | None = None
    """A column of `query` that grows whenever a row changes, so that only new rows are fetched."""
    format: str = "auto"
    """The name of a preset or of a layout. `auto` detects it."""
    each: str | None = None
    """The path of a list in each row. Every object in it is read as a row."""
    where: str | None = None
    """A JMESPath condition. A row that fails it is set aside."""
    unwrap: str | None = None
    """The path of an object whose fields are read as if they were the row's."""
    fields: dict[FieldName, str] = {}
    """Maps Headwater's name for a field to its path in the file."""
    ignore: OneOrMore = []
    """Fields and scores to leave unread, though they look like feedback."""
    keep: OneOrMore = []
    """Fields that rules can use, as `kept.NAME`. They go no further than `filtered`."""
    score_name: str | None = None
    """The score or question that is the label, where a tool exports several."""
    labels: dict[str, str | bool | float] = {}
    """Maps the file's spelling of a winner, label or rating to its meaning."""
    decode: OneOrMore = []
    """Fields whose text is JSON or a Python literal, and would otherwise be taken as text."""
    join: dict[Name, Join] = {}
    rating_scale: tuple[float, float] | None = None
    """The worst and the best rating. Unset: the one scale that fits the source's values."""
    encoding: str | None = None
    """The files' text encoding, such as `cp1252`. Unset: UTF-8, UTF-16 or UTF-32."""
    sheet: str | None = None
    """The sheet to read, where a workbook has several that hold feedback."""
    key_field: OneOrMore = []
    """The field or fields with a record's stable id. A later record replaces an earlier one."""
    consent_field: str | None = None
    """A row is used only while this field is true. When it turns false, its models are tainted."""
    subject_field: OneOrMore = []
    """The field or fields that identify a conversation's author. Dots reach into objects."""
    annotator_field: OneOrMore = []
    """The field or fields that identify who gave the label."""
    time_field: str | None = None
    """The field that holds the row's time, as ISO 8601 or a Unix time."""
    time_format: str | None = None
    """The `strptime` format of `time_field`, such as `%d/%m/%Y`, if it is not ISO or Unix time."""
    segment_field: str | None = None
    """A field to keep as the row's segment, such as a product or a language."""
    weight: Positive = 1.0
    """How much each of its rows counts in training, relative to other sources' rows."""
    namespace: str | None = None
    """Sources with the same namespace name the same people. Unset: the source's own name."""
    annotators_are_authors: bool = False
    """Whether an annotator's id means the same person as the author with that id."""
    keep_rotated: bool = True
    """Keep the rows of a file that has gone from the source's folder or pattern."""
    licence: str | None = None
    """The licence under which you hold the data."""
    legal_basis: str | None = None
    """Your legal basis for processing the data."""
    purpose: str | None = None
    """What the data was collected for."""
    retention_days: Count | None = None
    """Days after which a row is no longer used. One without a time ages from its first reading."""
    origin: Origin | None = None
    """Where the data is from: public, licensed, private, crawled, users, synthetic or other."""
    generated_by: str | None = None
    """The model that wrote the data, if it is synthetic."""
    withdrawn: bool = False
    """Stop using the source, and treat models that learned from it as tainted."""

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.rating_scale and self.rating_scale[0] == self.rating_scale[1]:
            raise ValueError("rating_scale must be the worst rating, then the best, as in [1, 10]")
        if any(map(_CREDENTIAL.search, self.path)):
            raise ValueError("path holds a credential. Put it in a variable, such as PGPASSWORD")
        if self.query and len(self.path) > 1:
            raise ValueError("with a query, path must be one address")
        if self.query and not (self.key_field or self.path[0].startswith("mlflow+")):
            raise ValueError('a query needs key_field, the column of its primary key, such as "id"')
        if self.cursor_field and (not self.query or self.path[0].startswith("mlflow+")):
            raise ValueError("cursor_field applies only to a database's query")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError('encoding is not one that Python knows, such as "cp1251"') from None
        return self
