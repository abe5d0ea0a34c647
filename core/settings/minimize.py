"""The types of personal data, and the settings that say what becomes of each."""

import difflib
from typing import Annotated, Literal, Self

from pydantic import StringConstraints, model_validator

from headwater.settings.table import SMALL_CHAT_MODEL, Count, OneOrMore, Positive, Private, Table

Action = Literal["retain", "abstract", "redact", "surrogate"]
TypeName = Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z][A-Za-z_]{0,31}$")]

# Where findings overlap, the type that stands first names the whole.
DIRECT_TYPES = (
    "SECRET", "EMAIL", "PERSONAL_URL", "IBAN", "CARD", "NATIONAL_ID", "IP_ADDRESS", "BIRTH_DATE",
    "ADDRESS", "PHONE", "POSTCODE", "HANDLE", "PERSON", "DENIED",
)  # fmt: skip
INDIRECT_TYPES = (
    "AGE", "URL", "RESERVED_IP", "PUBLIC_PERSON", "DATE", "ORGANIZATION", "PLACE", "NATIONALITY",
    "JOB_TITLE",
)  # fmt: skip


class Search(Table):
    """With this table, each prompt discloses only what a model needs in order to answer it."""

    model: str = SMALL_CHAT_MODEL
    """The model that answers: a name from `[language_models]`, or a Hugging Face name or folder."""
    utility: Literal["likelihood", "answer", "judge"] = "likelihood"
    """The test that a prompt still works. `answer` takes the preferred reply for a gold answer."""
    tolerance: Positive = 3.0
    """For `likelihood`: the nats that the preferred reply may lose."""
    judge: str | None = None
    """For `judge`: the model that compares answers. Unset: the one that answers."""
    max_tokens: Count = 96
    """For `answer` and `judge`: the length of an answer."""
    budget: Count = 24
    """Utility tests per prompt."""
    compare: OneOrMore = []
    """Further models to report on. They do not change the data."""
    baseline: bool = True
    """Also report what each model discloses when it is simply asked."""

    @property
    def models(self) -> list[str]:
        return [self.model, *self.compare, *filter(None, [self.judge])]


class Minimize(Table):
    """How `minimized` finds personal data, and what it does with it."""

    detector: Literal["full", "rules"] = "full"
    """`rules` needs no model, and finds a name only after words such as "my name is"."""
    tagger: str = "dslim/distilbert-NER"
    """The token-classification model of `full`, by Hugging Face name or folder."""
    labels: dict[str, TypeName] = {}
    """The tagger's label on the left, a type or `IGNORE` on the right. Common labels are known."""
    policy: dict[TypeName, Action] = {}
    """A type on the left; `retain`, `abstract`, `redact` or `surrogate` on the right."""
    patterns: Private[dict[TypeName, str]] = {}
    """A type on the left, an RE2 pattern on the right. Its first group, if any, is the finding."""
    allow: Private[OneOrMore] = []
    """Words and phrases that are never personal data, whatever their case."""
    deny: Private[OneOrMore] = []
    """Words and phrases that always are, whatever their case. Their type is `DENIED`."""
    search: Search | None = None

    @property
    def actions(self) -> dict[str, Action]:
        """Every type, in order of precedence, and what becomes of it."""
        own = sorted({*self.patterns, *self.labels.values()} - {"IGNORE", *INDIRECT_TYPES})
        actions: dict[str, Action] = dict.fromkeys([*own, *DIRECT_TYPES], "redact")
        actions |= dict.fromkeys(INDIRECT_TYPES, "retain")
        actions["AGE"] = "abstract"
        return actions | self.policy

    @model_validator(mode="after")
    def _names_real_types(self) -> Self:
        known = self.model_copy(update={"policy": {}}).actions
        for name in self.policy.keys() - known:
            [nearest] = difflib.get_close_matches(name, known, 1, cutoff=0)
            nearest = "PERSON" if "NAME" in name else nearest
            raise ValueError(f"policy names no type with {name}. The nearest is {nearest}")
        return self
