"""The step contract: what a step declares, what it is given, and what it returns.

A `Step` produces one asset. `runner.run_step` fingerprints its version, parameters and inputs, and
calls `compute` only if no stored build matches. It then stores the `Output`, records a `Build` in
the ledger, and calls `check`. A build that passes becomes the asset's current version.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.errors import HeadwaterError, InputError, explained
from headwater.ledger.entries import Build, CheckResult, ModelSpec, PretrainedModel, Purge
from headwater.lineage.tracking import Tracker
from headwater.lineage.tracking_server import ServerTracker
from headwater.people.directory import Directory
from headwater.settings.loading import load_settings
from headwater.settings.schema import Settings
from headwater.storage.intermediates import Intermediates
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace
from headwater.workspace.opening import open_workspace

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.chunks import Chunk


@dataclass(frozen=True)
class Check:
    """A test of a step's stored output. If it is `blocking`, a failure stops all later steps."""

    name: str
    description: str
    blocking: bool = True
    version: int = 1  # increase it when the check could reach another result on the same output
    holds_release: bool = False  # a failure lets the run go on, but the gate holds the model

    def result(self, passed: bool, message: str, blames_input: bool = False) -> CheckResult:
        """Record an outcome. With `blames_input`, a failure is reported as bad input."""
        return CheckResult(
            check=self.name,
            passed=passed,
            blocking=self.blocking,
            message=message,
            blames_input=blames_input,
            holds_release=self.holds_release,
        )


@dataclass(frozen=True, kw_only=True)
class Output:
    """What every step returns besides its data. Only the data may contain a row's text."""

    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # JSON values, recorded in the ledger
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # per-row facts, by name

    # Provenance. Traces, taint and erasure rely on these fields, never on the step's name.
    # `consumed` lists the rows that influenced the output; see `steps.influence`. With None, an
    # erasure deletes the output along with any of its inputs. With an empty table, none does.
    consumed: pl.DataFrame | None = None
    index: pl.DataFrame | None = None  # an entry for each row that was read from outside the graph
    sources: Mapping[str, str | None] = field(default_factory=dict)  # such a source -> namespace
    exported: Build | None = None  # the data version that it was made from elsewhere, if any
    parent: Build | None = None  # the project's checkpoint that training started from
    base: PretrainedModel | None = None
    carried_over: bool = False  # an erasure kept or unlearned `parent`, in place of retraining


@dataclass(frozen=True)
class Rows(Output):
    """A table of rows, with a decision for each input row that was dropped, merged or changed."""

    rows: pl.DataFrame
    decisions: pl.DataFrame


@dataclass(frozen=True)
class Chunks(Output):
    """Like `Rows`, for a step that never holds all its rows in memory. `Work` makes the chunks."""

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
    """A step's view of the project: its workspace, this run's settings, and stored assets."""

    workspace: Workspace
    settings: Settings
    from_snapshots: bool = False  # rebuild from what was last read, as an erasure does
    new_files: Sequence[Mapping[str, str]] = ()  # `source`, `path` and `sha256` of files to be read
    overrides: Mapping[str, Any] = field(default_factory=dict)  # those that are in `settings`
    declared_inputs: Sequence[str] | None = None  # if set, no other asset's rows can be read

    @cached_property
    def tracker(self) -> Tracker:
        if tracking := self.settings.tracking:
            return ServerTracker(self.workspace, self.settings.name, tracking.uri)
        return Tracker(self.workspace, self.settings.name)

    @property
    def directory(self) -> Directory:
        return self._directory_after(len(self.workspace.ledger.lines_of(Build)))

    @cached_property
    def _directory_after(self) -> Callable[[int], Directory]:
        """Keep the directory until the number of builds changes."""
        return lru_cache(1)(lambda _: Directory(self.workspace, self.settings, self.new_files))

    def current(self, asset: str) -> Build:
        """Return the asset's latest build that passed its checks."""
        build = self.workspace.ledger.current(asset)
        if build is None:
            raise InputError(f"{asset} has no version yet. Make one with `headwater run {asset}`.")
        return build

    def ancestor_builds(self, graph: Graph, step: Step) -> dict[str, int]:
        """Map each asset that a step depends on to the number of its current build."""
        ancestors = with_ancestors(graph, step.inputs)
        return {ancestor.name: self.current(ancestor.name).number for ancestor in ancestors}

    def folder(self, build: Build) -> Path:
        """Return the folder of a build's files, after verifying their checksums."""
        self._require_not_purged(build)
        return self.workspace.store.open(build.namespace, build.version)

    def rows(self, build: Build | str) -> pl.DataFrame:
        """Read all rows of a build, or of an asset's current version, sorted by id."""
        import polars as pl

        from headwater.records.schema import conform

        frames = [conform(chunk.read()) for chunk in self.chunks(build)]
        return pl.concat(frames).sort("id") if len(frames) > 1 else frames[0]

    def chunks(self, build: Build | str) -> list[Chunk]:
        """List the chunks of a build, or of an asset's current version, without reading them."""
        build = self.current(build) if isinstance(build, str) else build
        if self.declared_inputs is not None and build.asset not in self.declared_inputs:
            raise HeadwaterError(f"To read {build.asset}, the step must list it in its `inputs`.")
        self._require_not_purged(build)
        return self.workspace.store.chunks("rows", build.version)

    def count(self, asset: str) -> int:
        counts = self.current(asset).counts
        return counts.rows if counts else 0

    def table(self, build: Build, name: str) -> pl.DataFrame:
        return self.workspace.store.read_frame("tables", build.tables[name])

    def purged_by(self, build: Build) -> str | None:
        """Name what deleted a build's output, or return None if nothing deleted it on purpose."""
        if not self.workspace.store.has(build.namespace, build.version):
            for purge in self.workspace.ledger.history(Purge):
                if any(removed.name == build.version for removed in purge.objects):
                    return "`headwater gc`" if purge.cause == "gc" else "an erasure"
        return None

    def _require_not_purged(self, build: Build) -> None:
        if cause := self.purged_by(build):
            raise InputError(
                f"{build.asset} {build.version[:12]} was deleted by {cause}."
                " Use a later version, or make one with `headwater run`."
            )


def open_context(folder: Path, overrides: Mapping[str, Any] | None = None) -> Context:
    """Open the project in a folder, with its settings as they are now."""
    settings = load_settings(folder, overrides)
    with explained("Opening the project"):
        return Context(open_workspace(folder, settings), settings)


@dataclass(frozen=True)
class Attempt:
    """The working state of one call to `Step.compute`."""

    folder: Path  # an empty folder inside the store, for the output's files
    run_id: str  # the MLflow run to log to
    intermediates: Intermediates  # finished work, for a killed or a later run to reuse


class Step(ABC):
    """One asset of the graph. A subclass's docstring is the asset's description."""

    name: ClassVar[str]
    # Increase it whenever the same parameters and inputs could give another output. No other change
    # to the code makes an asset stale.
    version: ClassVar[int]
    libraries: ClassVar[tuple[str, ...]] = ()  # a new minor version of any of them reruns the step
    group: ClassVar[str]  # its group in Dagster's graph
    kinds: ClassVar[frozenset[str]]  # its badges in Dagster's graph
    template: ClassVar[str | None] = None  # its report's template, if not named after the step
    model_spec: ClassVar[ModelSpec | None] = None  # set it to have `release` register the output
    inputs: tuple[str, ...] = ()  # the assets that it reads. Rows are counted against the first
    checks: tuple[Check, ...] = ()
    # The one model that it evaluates, if any. A gate threshold on its metrics holds back only that.
    judges: ClassVar[str | None] = None

    # Whether it builds on its last result, so that only its latest build can be reused.
    stateful: ClassVar[bool] = False
    is_confined: ClassVar[bool] = False  # whether `compute` may read only the rows of `inputs`
    # Whether it enforces restrictions: nothing downstream is run or exported while it is stale.
    binding: ClassVar[bool] = False

    def prepare(self, context: Context) -> None:  # noqa: B027
        """Fetch what the step needs, or fail before anything has changed."""

    @abstractmethod
    def parameters(self, context: Context) -> dict[str, Any]:
        """Return all that the output depends on besides code and inputs, as text-free JSON.

        `headwater status` calls this, so it must be quick and download nothing.
        """

    @abstractmethod
    def compute(self, context: Context, attempt: Attempt) -> Rows | Chunks | Files:
        """Produce the asset. The runner stores what this returns."""

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        """Test the stored output, and return a result for each of `checks`."""
        return []

    def is_in_place(self, context: Context) -> bool:
        """Say whether what the step keeps outside the store is as it should be. If not, it runs."""
        return True


Graph = Mapping[str, Step]  # by name, with every step after its inputs


def with_ancestors(graph: Graph, names: Iterable[str]) -> list[Step]:
    """List the named steps and all that they depend on, in running order."""
    wanted = set(names)
    for step in reversed(list(graph.values())):
        if step.name in wanted:
            wanted.update(step.inputs)
    return [step for step in graph.values() if step.name in wanted]
