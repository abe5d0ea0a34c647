"""The types of personal data, and the settings that say what becomes of each."""

import difflib
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from headwater.settings.table import SMALL_CHAT_MODEL, Count, OneOrMore, Positive, Private, Table

Action = Literal["retain", "abstract", "redact", "surrogate"]
TypeName = Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z][A-Za-z_]{0,31}$")]

# In order of precedence: findings that overlap are merged under the type that is listed first.
DIRECT_TYPES = (
    "SECRET", "EMAIL", "PERSONAL_URL", "IBAN", "CARD", "NATIONAL_ID", "IP_ADDRESS", "BIRTH_DATE",
    "ADDRESS", "PHONE", "ACCOUNT_ID", "VEHICLE_ID", "POSTCODE", "HANDLE", "SPECIAL_CATEGORY",
    "PERSON", "DENIED",
)  # fmt: skip
INDIRECT_TYPES = (
    "AGE", "URL", "RESERVED_IP", "PUBLIC_PERSON", "DATE", "ORGANIZATION", "PLACE", "NATIONALITY",
    "JOB_TITLE",
)  # fmt: skip
_TAGGERS = ["dslim/distilbert-NER", "dslim/bert-base-NER-uncased"]


class Search(Table):
    """With this table, each prompt discloses only what a model needs in order to answer it."""

    model: str = SMALL_CHAT_MODEL
    """The answering model: a name from `[language_models]`, or a Hugging Face name or folder."""
    utility: Literal["likelihood", "answer", "judge"] = "likelihood"
    """The test that a reduced prompt still works. `answer` takes the preferred reply as gold."""
    tolerance: Positive = 3.0
    """With `utility = "likelihood"`: the log-likelihood, in nats, the preferred reply may lose."""
    judge: str | None = None
    """With `utility = "judge"`: the model that compares answers. Unset: the one that answers."""
    max_tokens: Count = 96
    """The most tokens in an answer, where `utility` is `answer` or `judge`."""
    budget: Count = 24
    """The largest number of utility tests that are run for one prompt."""
    compare: OneOrMore = []
    """Further models to report on. They do not change the data."""
    baseline: bool = True
    """Also report what each model discloses when it is simply asked to minimize the prompt."""

    @property
    def models(self) -> list[str]:
        return [self.model, *self.compare, *filter(None, [self.judge])]


class Minimize(Table):
    """How `minimized` finds personal data, and what it does with it."""

    detector: Literal["full", "rules"] = "full"
    """`full` adds taggers to the rules. `rules` finds a name only after cues like "my name is"."""
    tagger: Annotated[OneOrMore, Field(min_length=1)] = _TAGGERS
    """Token-classification models, by name or folder. Later ones read what the first may miss."""
    languages: OneOrMore = ["en"]
    """The languages that the first tagger reads. A row with any other is set aside."""
    labels: dict[str, TypeName] = {}
    """Maps the tagger's labels to types of personal data or `IGNORE`. Common labels are known."""
    policy: dict[TypeName, Action] = {}
    """Maps types of personal data to `retain`, `abstract`, `redact` or `surrogate`."""
    patterns: Private[dict[TypeName, str]] = {}
    """Maps types of personal data to RE2 patterns. The first group, if any, is the finding."""
    allow: Private[OneOrMore] = []
    """Words and phrases that are never personal data, whatever their case."""
    deny: Private[OneOrMore] = []
    """Words and phrases that are always personal data, of type `DENIED`, whatever their case."""
    search: Search | None = None

    @property
    def actions(self) -> dict[str, Action]:
        """The action for every type of personal data, in order of precedence."""
        custom = sorted({*self.patterns, *self.labels.values()} - {"IGNORE", *INDIRECT_TYPES})
        actions: dict[str, Action] = dict.fromkeys([*custom, *DIRECT_TYPES], "surrogate")
        actions |= dict.fromkeys(INDIRECT_TYPES, "retain")
        actions |= {"AGE": "abstract", "SPECIAL_CATEGORY": "abstract"}
        return actions | self.policy

    @model_validator(mode="after")
    def _validate_types(self) -> Self:
        known = self.model_copy(update={"policy": {}}).actions
        for name in self.policy.keys() - known:
            [nearest] = difflib.get_close_matches(name, known, 1, cutoff=0)
            nearest = "PERSON" if "NAME" in name else nearest
            raise ValueError(f"policy names the unknown type {name}. The nearest is {nearest}")
        return self
