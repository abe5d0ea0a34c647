"""What a step declares, what it is given, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.errors import HeadwaterError, InputError
from headwater.ledger.entries import Build, CheckResult, ModelSpec, PretrainedModel, Purge
from headwater.lineage.tracking import Tracker
from headwater.people.directory import Directory
from headwater.settings.schema import Settings
from headwater.storage.intermediates import Intermediates
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.chunks import Chunk


@dataclass(frozen=True)
class Check:
    """A test of a step's stored output. If it is `blocking`, a failure stops all downstream."""

    name: str
    description: str
    blocking: bool = True
    version: int = 1  # raise it when the check could reach another result on the same output

    def result(self, passed: bool, message: str, blames_input: bool = False) -> CheckResult:
        return CheckResult(
            check=self.name,
            passed=passed,
            blocking=self.blocking,
            message=message,
            blames_input=blames_input,
        )


@dataclass(frozen=True, kw_only=True)
class Output:
    """What a step returns. Traces, taint and erasure read its provenance, never its name."""

    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # for the ledger, so free of text
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # per-row facts, free of text

    # Each row that influenced it, from `steps.influence`. With None, an erasure deletes the output
    # along with any of its inputs. With an empty table, no erasure does.
    consumed: pl.DataFrame | None = None
    index: pl.DataFrame | None = None  # of the rows that it read from outside the graph
    sources: Mapping[str, str | None] = field(default_factory=dict)  # theirs, with each namespace
    parent: Build | None = None  # the project's own checkpoint that training started from
    base: PretrainedModel | None = None
    carried_over: bool = False  # an erasure kept or unlearned `parent`, in place of retraining


@dataclass(frozen=True)
class Rows(Output):
    """A data version, and a decision for each row of the first input that was not left alone."""

    rows: pl.DataFrame
    decisions: pl.DataFrame


@dataclass(frozen=True)
class Chunks(Output):
    """The same, from a step that never holds all its rows. They come from `Work`."""

    chunks: Sequence[Chunk]
    decisions: pl.DataFrame


@dataclass(frozen=True)
class Files(Output):
    """The files that the step wrote into `Attempt.folder`. `decisions` cover the unused rows."""

    namespace: Namespace
    version: str
    decisions: pl.DataFrame | None = None


@dataclass(frozen=True)
class Context:
    """A project, under the settings of one run."""

    workspace: Workspace
    settings: Settings
    from_snapshots: bool = False  # an erasure rebuilds what was last read, and needs no source
    # The `source`, `path` and `sha256` of files that are about to be read.
    new_files: Sequence[Mapping[str, str]] = ()
    declared_inputs: Sequence[str] | None = None  # if set, no other asset's rows can be read

    @cached_property
    def tracker(self) -> Tracker:
        return Tracker(self.workspace, self.settings.name)

    @property
    def directory(self) -> Directory:
        return Directory(self.workspace, self.settings, self.new_files)

    def current(self, asset: str) -> Build:
        build = self.workspace.ledger.current(asset)
        if build is None:
            raise InputError(f"{asset} has no version yet. Make one with `headwater run {asset}`.")
        return build

    def folder(self, build: Build) -> Path:
        self._refuse_purged(build)
        return self.workspace.store.open(build.namespace, build.version)

    def rows(self, build: Build | str) -> pl.DataFrame:
        """All at once, in the order of their ids."""
        import polars as pl

        from headwater.records.schema import conform

        first, *others = (conform(piece.read()) for piece in self.chunks(build))
        return pl.concat([first, *others]).sort("id") if others else first

    def chunks(self, build: Build | str) -> list[Chunk]:
        build = self.current(build) if isinstance(build, str) else build
        if self.declared_inputs is not None and build.asset not in self.declared_inputs:
            raise HeadwaterError(f"To read {build.asset}, the step must list it in its `inputs`.")
        self._refuse_purged(build)
        return self.workspace.store.chunks("rows", build.version)

    def count(self, asset: str) -> int:
        counts = self.current(asset).counts
        return counts.rows if counts else 0

    def table(self, build: Build, name: str) -> pl.DataFrame:
        return self.workspace.store.read_frame("tables", build.tables[name])

    def purged_by(self, build: Build) -> str | None:
        """What deleted a version, if it is gone for a reason."""
        if not self.workspace.store.has(build.namespace, build.version):
            for purge in self.workspace.ledger.history(Purge):
                if any(removed.name == build.version for removed in purge.objects):
                    return "`headwater gc`" if purge.cause == "gc" else "an erasure"
        return None

    def _refuse_purged(self, build: Build) -> None:
        if cause := self.purged_by(build):
            raise InputError(
                f"{build.asset} {build.version[:12]} was deleted by {cause}."
                " Use a later version, or make one with `headwater run`."
            )


@dataclass(frozen=True)
class Attempt:
    """One computation of a step."""

    folder: Path  # empty, and inside the store
    run_id: str  # in MLflow
    intermediates: Intermediates  # finished work, for a killed or a later run to reuse


class Step(ABC):
    """One asset of the graph. A subclass's docstring is the asset's description."""

    name: ClassVar[str]
    # Raise it whenever the same parameters and inputs could give another output. Nothing else about
    # the code makes an asset stale.
    version: ClassVar[int]
    libraries: ClassVar[tuple[str, ...]] = ()  # a new minor version of one reruns the step
    group: ClassVar[str]  # in Dagster's graph
    kinds: ClassVar[frozenset[str]]  # Dagster's badges
    template: ClassVar[str | None] = None  # of its report, unless that has the step's name
    model_spec: ClassVar[ModelSpec | None] = None  # set it to have `release` register the output
    inputs: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    # The one model that its metrics are about, if there is one. A threshold holds back only that.
    judges: ClassVar[str | None] = None

    # It builds on its own last result, so an older result with the same recipe is no substitute.
    stateful: ClassVar[bool] = False
    is_confined: ClassVar[bool] = False  # `compute` can read the rows of its `inputs` alone
    # Nothing downstream may run, or be exported, while its parameters are out of date.
    binding: ClassVar[bool] = False

    def prepare(self, context: Context) -> None:  # noqa: B027
        """Fetch what the step needs, or fail before anything has changed."""

    @abstractmethod
    def parameters(self, context: Context) -> dict[str, Any]:
        """All that the output depends on besides code and inputs, as text-free JSON values.

        `status` calls this, so it is quick and downloads nothing.
        """

    @abstractmethod
    def compute(self, context: Context, attempt: Attempt) -> Rows | Chunks | Files: ...

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        """Judge the output as it was stored."""
        return []


Graph = Mapping[str, Step]  # by name, with every step after its inputs


def with_ancestors(graph: Graph, names: list[str] | tuple[str, ...]) -> list[Step]:
    """These steps and all that they need, in running order."""
    wanted = set(names)
    for step in reversed(list(graph.values())):
        if step.name in wanted:
            wanted.update(step.inputs)
    return [step for step in graph.values() if step.name in wanted]
