"""Running the graph, and looking at what it made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_for, require_known
from headwater.errors import HeadwaterError, InputError
from headwater.ledger.entries import Build, Review
from headwater.notices import announce
from headwater.orchestration.api.base import Base, StrPath
from headwater.orchestration.views import describe_build, describe_project
from headwater.progress import log
from headwater.settings.loading import (
    format_overrides,
)
from headwater.steps.contract import Context, Graph, Step, with_ancestors
from headwater.steps.freshness import require_sound


class Building(Base):
    def run(self, *assets: str, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Materialize assets and whatever they need; by default, `release` and any studies.

        `overrides` maps `table.key` to a value. In the result, `held` says that the gate held a
        release, and `recomputed` names the assets that were not skipped.
        """
        context = self._context(overrides)
        graph, ledger = graph_for(context.settings), context.workspace.ledger
        names = [require_known(graph, asset) for asset in assets] or _by_default(context, graph)
        steps = with_ancestors(graph, names)
        with context.workspace.locked():
            _prepare(context, steps)
            from headwater.orchestration.execution import materialize

            before = {step.name: ledger.latest(Build, step.name) for step in steps}
            materialize(context, names, format_overrides(overrides or {}))
            built = {
                step.name: describe_build(context, context.current(step.name)) for step in steps
            }
            gates = built["release"]["checks"] if "release" in built else []
            return {
                "held": not all(gate["passed"] for gate in gates),
                "recomputed": [
                    name for name in built if ledger.latest(Build, name) != before[name]
                ],
                "assets": built,
            }

    def status(self) -> dict[str, Any]:
        """What is fresh, stale, blocked or missing, the aliases, and the open requests."""
        return describe_project(self._context())

    def show(self, asset: str, *, latest: bool = False) -> dict[str, Any]:
        """An asset's current version, or with `latest` its newest, even if that failed a check."""
        context = self._context()
        return describe_build(context, _chosen(context, asset, latest))

    def decisions(self, asset: str, *, latest: bool = False) -> list[dict[str, Any]]:
        """Each row that an asset dropped, merged or changed, with the reason, its file and line."""
        from headwater.audit.decisions import locate_decisions

        context = self._context()
        return locate_decisions(context, _chosen(context, asset, latest)).to_dicts()

    def export(
        self, asset: str, file: StrPath, *, format: str | None = None, force: bool = False
    ) -> int:
        """Write a data asset's rows to a file, and return how many were written.

        A policy is written to a folder instead, as a transformers model with its adapter merged in.
        `policy` is the champion; another version is named like `policy@candidate` or `policy/3`.
        `force` overwrites what is there, unless the project reads it.
        """
        from headwater.audit.export import (
            export_rows,
            record_export,
            require_no_erasure,
            require_writable,
        )
        from headwater.orchestration.policies import export_policy, names_a_model

        context, path = self._context(), Path(file)
        context.workspace.require_writable()  # or the export would go unrecorded
        if names_a_model(context, asset):
            export_policy(context, asset, path, force)
            return 0
        require_no_erasure(context)
        build = _chosen(context, asset, latest=False)
        if build.shelf != "rows":
            raise InputError(f"{asset} holds no rows. `headwater show {asset}` gives its path.")
        require_sound(
            graph_for(context.settings), context, (asset,), f"export {asset}", checks=False
        )
        require_writable(context, path, force)
        rows = context.rows(build)
        written = export_rows(rows, path, format)
        record_export(context, build, path, written=written)
        if written.count < rows.height:
            log.warning(
                f"Left out {rows.height - written.count:,} rows that this format cannot hold."
            )
        return written.count

    def approve(
        self, feature: int, *, name: str, prefer: str | None = None, weight: float | None = None
    ) -> dict[str, Any]:
        """Write a preference feature into the settings, as a rule or as a reward model's knob.

        A rule has the reply `"with"` the feature win, or the one `"without"`.
        """
        from headwater.orchestration.reviewing import approve_feature

        return approve_feature(self._context(), feature, name, prefer, weight)

    def review(
        self, *, limit: int = 20, export: StrPath | None = None, force: bool = False
    ) -> list[dict[str, Any]]:
        """The most doubtful pairs that nobody has reviewed.

        `export` is a .csv or a .json file to write them to, which only `force` overwrites.
        """
        from headwater.orchestration.reviewing import review_queue

        return review_queue(self._context(), limit, Path(export) if export else None, force)

    def answer(
        self, answers: Mapping[str, str] | StrPath, *, by: str | None = None
    ) -> dict[str, int]:
        """Record a review's answers: a file, or `"a"`, `"b"` or `"neither"` by id."""
        from headwater.curation.review import ANSWERS, Answer, read_answers
        from headwater.orchestration.reviewing import record_answers

        if not isinstance(answers, Mapping):
            return record_answers(self._context(), read_answers(Path(answers)), by)
        if not set(answers.values()) <= set(ANSWERS):
            raise InputError(f"An answer is one of {', '.join(ANSWERS)}.")
        return record_answers(self._context(), (Answer(*item) for item in answers.items()), by)


def _prepare(context: Context, steps: Sequence[Step]) -> None:
    """A missing file or model stops the run before it starts."""
    try:
        for step in steps:
            step.prepare(context)
    except HeadwaterError as error:
        announce(context.settings, "run_failed", str(error), job="retrain", run=None)
        raise


def _by_default(context: Context, graph: Graph) -> list[str]:
    """Everything or, in a project without sources, whatever needs none."""
    apart = [name for name in graph if graph["raw"] not in with_ancestors(graph, [name])]
    return apart if apart and not context.settings.sources else list(graph)


def _chosen(context: Context, asset: str, latest: bool) -> Build:
    # One that ran under an override can be looked at, though the settings leave it off.
    review = context.workspace.ledger.latest(Review, asset)
    if review is None:
        require_known(graph_for(context.settings), asset)
    return (
        context.workspace.ledger.build(review.build)
        if latest and review
        else context.current(asset)
    )
