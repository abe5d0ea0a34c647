"""What the ledger records. Entries hold ids, hashes, counts and settings, never a row's text."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from headwater.hashing import digest
from headwater.store import Shelf


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Entry(Frozen):
    kind: ClassVar[str]
    topic: str  # what it is looked up by: an asset, a model's asset, or a request's id
    number: int = 0  # its place in the ledger, given when it is appended
    at: datetime | None = None


class Recipe(Frozen):
    """Everything that a step's output depends on."""

    code: str
    parameters: dict[str, Any]
    inputs: dict[str, str]  # asset -> version

    @property
    def fingerprint(self) -> str:
        return digest(self.model_dump())


class Counts(Frozen):
    rows_in: int
    rows: int
    dropped: dict[str, int]  # by reason; a merged row counts as dropped
    changed: dict[str, int]


class Build(Entry):
    """A step was computed."""

    kind = "build"
    recipe: Recipe
    shelf: Shelf
    version: str
    ancestors: dict[str, int]  # asset -> the build of it that this one descends from
    counts: Counts | None = None
    metrics: dict[str, float] = {}
    details: dict[str, Any] = {}
    tables: dict[str, str] = {}  # per-row facts, by their names in the store
    mlflow_run_id: str
    seconds: float


class Verdict(Frozen):
    check: str
    passed: bool
    blocking: bool = True
    message: str
    blames_input: bool = False


class Review(Entry):
    """A build was checked. An asset's current version is its latest review that passed."""

    kind = "review"
    build: int
    version: str
    thresholds: str
    verdicts: list[Verdict]

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.blocking and not verdict.passed]


class Request(Entry):
    """Someone's data is not to be used. A later entry on the same topic replaces an earlier one."""

    kind = "request"
    action: Literal["erase", "restrict"]
    target: Literal["subject", "row", "source"]
    keys: list[str]  # pseudonyms, copy keys or a source's name
    state: Literal["open", "cancelled"] = "open"


class Registered(Frozen):
    """A checkpoint's place in the model registry."""

    name: str
    registry_version: str
    version: str
    build: int


class Release(Entry):
    """The gate judged a candidate, and the aliases now stand like this."""

    kind = "release"
    candidate: Registered
    champion: Registered | None
    predecessor: Registered | None  # whom the champion was judged against
    outcome: str
    reason: str
