"""What a step declares, what it is given, and what it returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.errors import InputError
from headwater.ledger.entries import Build, Purge, Verdict
from headwater.parts import Parts
from headwater.people.directory import Directory
from headwater.settings.schema import Settings
from headwater.store import Shelf
from headwater.tracking import Tracker
from headwater.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl

    from headwater.pieces import Piece


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    blocking: bool = True

    def verdict(self, passed: bool, message: str, blames_input: bool = False) -> Verdict:
        return Verdict(
            check=self.name,
            passed=passed,
            blocking=self.blocking,
            message=message,
            blames_input=blames_input,
        )


@dataclass(frozen=True, kw_only=True)
class Output:
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # for the ledger, so free of text
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)  # per-row facts, free of text


@dataclass(frozen=True)
class Rows(Output):
    """A data version, and a decision for each row of the first input that was not left alone."""

    rows: pl.DataFrame
    decisions: pl.DataFrame


@dataclass(frozen=True)
class Pieces(Output):
    """The same, from a step that never holds all its rows. They come from `Work`."""

    pieces: Sequence[Piece]
    decisions: pl.DataFrame


@dataclass(frozen=True)
class Files(Output):
    """Whatever the step wrote into its folder.

    A step that learns from rows gives a table `consumed`, with the `id` of each row that influenced
    it and the way `via` which. Its `decisions` cover the rows that it did not train on. Erasure
    follows that table. Without one, the files are deleted along with any of the step's inputs.
    """

    shelf: Shelf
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
        return self.workspace.store.open(build.shelf, build.version)

    def rows(self, build: Build | str) -> pl.DataFrame:
        """All at once, in the order of their ids."""
        import polars as pl

        from headwater.records import conform

        first, *others = (conform(piece.read()) for piece in self.pieces(build))
        return pl.concat([first, *others]).sort("id") if others else first

    def pieces(self, build: Build | str) -> list[Piece]:
        build = self.current(build) if isinstance(build, str) else build
        self._refuse_purged(build)
        return self.workspace.store.pieces("rows", build.version)

    def count(self, asset: str) -> int:
        counts = self.current(asset).counts
        return counts.rows if counts else 0

    def table(self, build: Build, name: str) -> pl.DataFrame:
        return self.workspace.store.read_frame("tables", build.tables[name])

    def purged_by(self, build: Build) -> str | None:
        """What deleted a version, if it is gone for a reason."""
        if not self.workspace.store.has(build.shelf, build.version):
            for purge in self.workspace.ledger.history(Purge):
                if any(removed.name == build.version for removed in purge.objects):
                    return "`headwater gc`" if purge.topic == "gc" else "an erasure"
        return None

    def _refuse_purged(self, build: Build) -> None:
        if cause := self.purged_by(build):
            raise InputError(
                f"{build.topic} {build.version[:12]} was deleted by {cause}."
                " Use a later version, or make one with `headwater run`."
            )


@dataclass(frozen=True)
class Attempt:
    """One computation of a step."""

    folder: Path  # empty, and inside the store
    run_id: str  # in MLflow
    parts: Parts  # where training keeps its state, to be taken up after a kill or in a later run


class Step(ABC):
    """One asset of the graph. A subclass's docstring is the asset's description."""

    name: ClassVar[str]
    group: ClassVar[str]
    kinds: ClassVar[frozenset[str]]
    inputs: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()
    # The one model that its metrics are about, if there is one. A threshold holds back only that.
    judges: ClassVar[str | None] = None

    # It builds on its own last result, so an older result with the same recipe is no substitute.
    stateful: ClassVar[bool] = False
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
    def compute(self, context: Context, attempt: Attempt) -> Rows | Pieces | Files: ...

    def check(self, context: Context, build: Build) -> list[Verdict]:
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
