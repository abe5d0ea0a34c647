"""What the ledger records. Entries hold ids, hashes, counts and settings, never a row's text."""

from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from headwater.hashing import digest
from headwater.storage.store import Namespace

# Entries are stored under their fields' aliases, which are part of the stored format.
LookupKey = Annotated[str, Field(alias="topic")]  # what an entry is looked up by


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Entry(Frozen):
    kind: ClassVar[str]

    number: int = 0  # its place in the ledger, given when it is appended
    at: datetime | None = None


class Fingerprint(Frozen):
    """Everything that a step's output depends on."""

    code: str  # the step's version or, in formats 1 and 2, the hash of its source
    libraries: dict[str, str] | None = None  # name -> version. Those formats did not record them
    parameters: dict[str, Any]
    inputs: dict[str, str]  # asset -> version

    @property
    def digest(self) -> str:
        return digest(self.model_dump())


class PretrainedModel(Frozen):
    """The base model that a checkpoint was trained from."""

    name: str  # on the Hugging Face Hub, or a folder
    revision: str | None = None
    weights: int | None = None  # how many it has


class ModelSpec(Frozen):
    """How a step's checkpoints appear in the registry and on model cards."""

    suffix: str  # it is registered as `<project>-<suffix>`
    task: str  # as Hugging Face names it, such as `text-generation`
    description: str


class Counts(Frozen):
    rows_in: int
    rows: int
    dropped: dict[str, int]  # by reason; a merged row counts as dropped
    changed: dict[str, int]


class Start(Entry):
    """A step began to compute. It is written first, so that a killed step leaves a record too."""

    kind = "start"
    asset: LookupKey
    mlflow_run_id: str
    endpoints: list[str] = []  # the hosts that it could send text to


class Build(Entry):
    """A step was computed."""

    kind = "build"
    asset: LookupKey
    step_version: int  # 0 for an earlier release's step that no present version equals
    fingerprint: Annotated[Fingerprint, Field(alias="recipe")]
    namespace: Annotated[Namespace, Field(alias="shelf")]
    version: str
    ancestors: dict[str, int]  # asset -> the build of it that this one descends from
    # Provenance, with the tables `consumed` and `index`. See `steps.contract.Output`.
    parent: int | None = None
    base: PretrainedModel | None = None
    carried_over: bool = False
    sources: dict[str, str | None] = {}
    model: ModelSpec | None = None
    counts: Counts | None = None
    metrics: dict[str, float] = {}
    details: dict[str, Any] = {}
    tables: dict[str, str] = {}  # per-row facts, by their names in the store
    # The tokens of each phase of training, by its name in the store.
    intermediates: Annotated[dict[str, int], Field(alias="parts")] = {}
    manifest_hashes: Annotated[dict[str, str], Field(alias="seals")] = {}  # by "namespace/name"
    computed: int = 0  # per-text values that it had to work out, such as spans and embeddings
    cached: int = 0  # and those that it found in the cache
    mlflow_run_id: str
    seconds: float

    @property
    def objects(self) -> list[tuple[Namespace, str]]:
        """Its version and its tables, as the store knows them."""
        tables: list[tuple[Namespace, str]] = [("tables", name) for name in self.tables.values()]
        return [(self.namespace, self.version), *tables]


class CheckResult(Frozen):
    check: str
    passed: bool
    blocking: bool = True
    message: str
    blames_input: bool = False


class CheckRun(Entry):
    """A build was checked. An asset's current version is its latest review that passed."""

    kind = "review"
    asset: LookupKey
    build: int
    version: str
    thresholds: str  # the hash of `[checks]` and of the checks' versions
    results: Annotated[list[CheckResult], Field(alias="verdicts")]

    @property
    def failures(self) -> list[CheckResult]:
        return [verdict for verdict in self.results if verdict.blocking and not verdict.passed]


Target = Literal["subject", "row", "mention", "source", "expired", "unattributed"]
Action = Literal["erase", "restrict", "hold"]
ErasureMethod = Literal["retrain", "unlearn"]

# From the moment that an erasure begins, its rows are kept out before `raw`.
SUPPRESSING = ("erasing", "erased")


class Scope(Frozen):
    """Where a subject's id means that subject: among one source's authors, or its annotators."""

    source: str | None = None  # None: in every source and role
    role: Literal["author", "annotator"] | None = None
    fields: tuple[str, ...] = ()  # that name them, even if the source later stops reading them
    wrong_fields: tuple[str, ...] = ()  # that were once read for this role, and name others


class Request(Entry):
    """Some data is to be erased, kept out of use, or kept from deletion.

    A later entry on the same topic replaces an earlier one.
    """

    kind = "request"
    id: LookupKey
    action: Action
    target: Target
    # Pseudonyms, copy keys, a mention's keyed hash, a source's name, or "source:first day kept".
    keys: list[str]
    copies: list[str] = []  # the copy keys of stored rows that only their text could lead to
    # Of a subject. Before format 3 there were none, and a pseudonym meant one person everywhere.
    scopes: list[Scope] | None = None
    lookalike: str | None = None  # of a subject's id
    kept: list[str] = []  # the copy keys of rows that its erasure had to leave
    kept_by: list[str] = []  # the holds and restrictions that kept them
    reference: str | None = None  # the user's own, such as a case number
    state: Literal["open", "cancelled", "erasing", "erased"] = "open"
    method: ErasureMethod = "retrain"  # settled when the erasure begins
    received: date | None = None
    deadline: date | None = None
    receipt: str | None = None


class Suppression(Entry):
    """More erased rows can be recognized by their content."""

    kind = "suppression"
    key: LookupKey = "fingerprints"
    table: str  # in the store; see `audit.recognition`


class Registered(Frozen):
    """A checkpoint's place in the model registry."""

    name: str
    registry_version: str
    version: str
    build: int


class Condition(Frozen):
    """One thing that the gate asks of a candidate."""

    name: str
    result: Literal["passed", "held", "inconclusive"]
    finding: str


BY_HAND = ("overridden", "rolled back")


class Release(Entry):
    """The gate judged a candidate, or someone overruled it. The aliases now stand like this."""

    kind = "release"
    asset: LookupKey
    candidate: Registered
    champion: Registered | None
    predecessor: Registered | None  # whom the champion was judged against
    outcome: str
    reason: str
    conditions: list[Condition] = []
    displaced: Registered | None = None  # the champion that was taken down by hand


class Export(Entry):
    """A version was written outside the project, where no erasure reaches."""

    kind = "export"
    asset: LookupKey  # or `audit.access.ACCESS`
    build: int
    path: str
    rows: str  # a table with the `id` of each row that it holds or learned from
    identity: str | None = None  # of a model's files, to know them again as another's base
    # Of a file of rows:
    format: str | None = None
    sha256: str | None = None
    columns: list[str] = []
    count: int | None = None


class Removed(Frozen):
    namespace: Annotated[Namespace, Field(alias="shelf")]
    name: str
    asset: str | None  # unless no finished step made it


class Purge(Entry):
    """These are about to be deleted. It is written first, so that no deletion goes unrecorded."""

    kind = "purge"
    cause: LookupKey  # `erasure` or `gc`
    requests: list[str]
    objects: list[Removed]
    registered: list[tuple[str, str]] = []  # a model's name, and its version in the registry
    cache_entries: int = 0


class Receipt(Entry):
    """An erasure was completed."""

    kind = "receipt"
    id: LookupKey
    requests: list[str]
    files: dict[str, str]  # the SHA-256 of each
