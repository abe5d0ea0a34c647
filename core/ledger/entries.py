"""What the ledger records. Entries hold ids, hashes, counts and settings, never a row's text."""

from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from headwater.hashing import digest
from headwater.storage.store import Namespace, ObjectId

# Entries are stored under their fields' aliases, which are part of the stored format.
LookupKey = Annotated[str, Field(alias="topic")]  # what an entry is looked up by


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Entry(Frozen):
    kind: ClassVar[str]

    number: int = 0  # its line in the ledger, set when it is appended
    at: datetime | None = None
    actor: str | None = None  # the console's user. None for a command or a sensor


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
    weights: int | None = None  # its number of parameters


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
    tracking_uri: str | None = None  # the team's MLflow server, or None for the project's own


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
    computed: int = 0  # cache misses on per-text values, such as spans and embeddings
    cached: int = 0  # cache hits on them
    mlflow_run_id: str
    seconds: float

    @property
    def objects(self) -> list[ObjectId]:
        """The namespace and name of each object that the build stored: its output and tables."""
        return [(self.namespace, self.version), *(("tables", sha) for sha in self.tables.values())]


class CheckResult(Frozen):
    check: str
    passed: bool
    blocking: bool = True
    message: str
    blames_input: bool = False
    holds_release: bool = False


class CheckRun(Entry):
    """A build was checked. An asset's current version is that of its latest run that passed."""

    kind = "review"
    asset: LookupKey
    build: int
    version: str
    thresholds: str  # the hash of `[checks]` and of the checks' versions
    results: Annotated[list[CheckResult], Field(alias="verdicts")]

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.results if result.blocking and not result.passed]

    @property
    def failure_messages(self) -> list[str]:
        prefix = f"{self.asset} failed the check"
        return [f"{prefix} {result.check}. {result.message}" for result in self.failures]


Target = Literal["subject", "row", "mention", "source", "expired", "unattributed"]
Action = Literal["erase", "restrict", "hold"]
ErasureMethod = Literal["retrain", "unlearn"]

# From the moment that an erasure begins, its rows are kept out before `raw`.
SUPPRESSING = ("erasing", "erased")


class Scope(Frozen):
    """Where a subject's id means that subject: among one source's authors, or its annotators."""

    source: str | None = None  # None: in every source and role
    role: Literal["author", "annotator"] | None = None
    fields: tuple[str, ...] = ()  # those that name the subject, even if no longer read
    wrong_fields: tuple[str, ...] = ()  # those once read for this role that name other people


class Request(Entry):
    """Some data is to be erased, kept out of use, or kept from deletion.

    A later entry with the same id replaces an earlier one.
    """

    kind = "request"
    id: LookupKey
    action: Action
    target: Target
    # Pseudonyms, copy keys, a mention's keyed hash, a source's name, or "source:first day kept".
    keys: list[str]
    copies: list[str] = []  # the copy keys of stored rows that only their text could lead to
    # Where a subject's id applies. None before format 3, when it meant one person everywhere.
    scopes: list[Scope] | None = None
    lookalike: str | None = None  # the pseudonym of a subject's id, ignoring case and leading zeros
    kept: list[str] = []  # the copy keys of rows that its erasure had to leave
    kept_by: list[str] = []  # the holds and restrictions that kept them
    # What its erasure deleted: the number of rows of each kind, and of `messages` in them.
    contents: dict[str, int] = {}
    reference: str | None = None  # supplied by the user, such as a case number
    state: Literal["open", "cancelled", "erasing", "erased"] = "open"
    method: ErasureMethod = "retrain"  # settled when the erasure begins
    received: date | None = None
    deadline: date | None = None
    receipt: str | None = None


class Suppression(Entry):
    """A table was stored by which more erased rows can be recognized from their content."""

    kind = "suppression"
    key: LookupKey = "fingerprints"
    table: str  # in the store; see `audit.recognition`


class Registered(Frozen):
    """A checkpoint's version in the model registry."""

    name: str
    registry_version: str
    version: str
    build: int


class Condition(Frozen):
    """One condition of the release gate, and how a candidate fared on it."""

    name: str
    result: Literal["passed", "held", "inconclusive"]
    finding: str


class Override(Frozen):
    """A setting that was given for one run, in place of the file's."""

    assignment: str | None  # as `--set` takes it. None for a private setting, which is not stored
    replaced: str  # a keyed hash of the file's value at the time


BY_HAND = ("overridden", "rolled back")


class Release(Entry):
    """The gate judged a candidate, or someone overruled it. Records the resulting aliases."""

    kind = "release"
    asset: LookupKey
    candidate: Registered
    champion: Registered | None
    predecessor: Registered | None  # the model that the champion was judged against
    best: Registered | None = None  # the best model so far, as of a promotion
    overrides: dict[str, Override] = {}  # the run's `--set`s that shaped the candidate
    outcome: str
    reason: str
    conditions: list[Condition] = []
    displaced: Registered | None = None  # the champion that was taken down by hand


class Export(Entry):
    """A version was written outside the project."""

    kind = "export"
    asset: LookupKey  # or `audit.access.ACCESS`
    build: int
    path: str
    rows: str  # a table with the `id` of each row that it holds or learned from
    identity: str | None = None  # a hash of a model's files, to recognize them as another's base
    # Set only for a file of rows:
    format: str | None = None
    sha256: str | None = None
    columns: list[str] = []
    count: int | None = None
    split: str | None = None  # None: every row
    # Set only for a copy that `[deployment]` serves, which an erasure does reach:
    deployment: str | None = None  # `deployment.path` at the time


class Withdrawal(Entry):
    """A deployed copy of a model was deleted."""

    kind = "withdrawal"
    deployment: LookupKey
    export: int


class Import(Entry):
    """From here on, a checkpoint from another trainer stands in for training."""

    kind = "import"
    asset: LookupKey = "policy"
    build: int | None  # None: Headwater trains it again


class Attestation(Entry):
    """The user declared that the imported models that an erasure reached are gone elsewhere too."""

    kind = "attestation"
    request: LookupKey
    note: str


class Removed(Frozen):
    namespace: Annotated[Namespace, Field(alias="shelf")]
    name: str
    asset: str | None  # None if no finished step made it


class Purge(Entry):
    """Objects are about to be deleted. It is written first, so no deletion goes unrecorded."""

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
    files: dict[str, str]  # file name -> SHA-256
