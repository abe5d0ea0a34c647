"""The step that builds `allocation`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headwater.assets.base.method import Method
from headwater.assets.inputs.files import file_named
from headwater.assets.reporting import document, keep_findings, publish
from headwater.audit.reports.terminal import Json, interval, printable, say, table
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.allocation.settings import AllocationSettings
from headwater.steps.contract import Attempt, Check, Context, Files

_ENOUGH_ROWS = Check("enough_rows", "Segments have the rows that the tolerance needs.", False)
_CLEAR_CUT = Check("clear_cut", "Effects are not bunched around the last one chosen.", False)
_SUMMARY = """\
Their mean effect is {mean_effect:.3g}, or {shrunk_mean_effect:.3g} allowing for luck. \
At random it would be {random_mean_effect:.3g}.
Against the best choice, each loses about {expected_regret:.3g}, and at most {regret_bound:.3g}. \
With a budget of {suggested_budget:.0f}, about {suggested_expected_regret:.3g}.
Choosing well takes {rows_to_allocate:,.0f} rows a segment, and estimating every effect \
{rows_to_estimate:,.0f}. The median one has {rows_per_segment:,.0f}."""


class Allocation(Method[AllocationSettings]):
    """The segments that should get a limited budget, with a bound on what the choice may lose."""

    name = "allocation"
    version = 1
    libraries = ("numpy", "scipy")
    settings_class = AllocationSettings
    checks = (_ENOUGH_ROWS, _CLEAR_CUT)

    def __init__(self, settings: AllocationSettings) -> None:
        self.settings = settings
        self.inputs = () if settings.table else ("relabelled", "evaluation")

    def prepare(self, context: Context) -> None:
        self._table_path(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        path = self._table_path(context)
        shared = context.settings.model_dump(include={"name", "seed"})
        content = path and context.workspace.cache.digest_file(path)
        return self.settings.model_dump() | shared | {"table": content}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.allocation.effects import estimate, read_units
        from headwater.methods.allocation.selection import allocate

        settings, left_out = self.settings, Counter[str]()
        if path := self._table_path(context):
            baseline, units = "", read_units(path, settings, left_out)
        else:
            baseline, units = self._accuracy_gains(context, left_out)
        paired = not path or bool(settings.score_fields)
        segments, too_small = estimate(units, paired, settings.min_rows)
        if len(segments) <= (settings.budget or 1):
            reasons = "".join(f", {n:,} rows had {why}" for why, n in sorted(left_out.items()))
            raise InputError(
                f"allocation needs more segments than its budget, and has {len(segments)}"
                f" ({too_small} had too few rows{reasons}). Lower allocation.budget, or check"
                + (" the fields under [allocation]." if path else " the sources' segment_field.")
            )
        metrics, ranked = allocate(segments, settings, context.settings.seed)
        metrics |= {f"left_out.{reason}": count for reason, count in left_out.items()}
        metrics["small_segments"] = too_small
        keep_findings(attempt, segments=ranked)
        unnamed = [{k: v for k, v in segment.items() if k != "segment"} for segment in ranked]
        page = {"metrics": metrics, "segments": unnamed, "settings": settings, "baseline": baseline}
        publish(self, context, attempt, {"segments": ranked}, **page)
        return document(self, context, metrics, [ranked, settings.model_dump(exclude={"table"})])

    @classmethod
    def show(cls, asset: Json) -> None:
        rows = (
            [printable(segment["segment"], 60), segment["rows"], interval(segment, "effect")]
            for segment in asset["segments"]
            if segment["chosen"]
        )
        table(["Chosen segment", ">Rows", "Effect (95%)"], rows)
        say(_SUMMARY.format(**asset["metrics"]))

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        metrics = build.metrics
        have, need = metrics["rows_per_segment"], metrics["rows_to_allocate"]
        rows = f"The median segment has {have:,.0f} rows, and the tolerance needs {need:,.0f}."
        cut = "{near_the_cut:.0f} of {segments:.0f} segments are close to the last one chosen."
        return [
            _ENOUGH_ROWS.result(have >= need, rows),
            _CLEAR_CUT.result(not metrics["crowded"], cut.format(**metrics)),
        ]

    def _table_path(self, context: Context) -> Path | None:
        name = self.settings.table
        return file_named(context, name, "allocation.table") if name else None

    def _accuracy_gains(
        self, context: Context, left_out: Counter[str]
    ) -> tuple[str, Iterator[tuple[str, bool, float]]]:
        """Return the baseline's name, and the candidate's gain over it on each held-out pair."""
        import polars as pl

        scores = context.table(context.current("evaluation"), "scores")
        scores = scores.filter(model=self.settings.model)
        present = (name for name in ("champion", "base", "length") if name in scores["scorer"])
        baseline = next(present, "chance")

        def accuracy(scorer: str) -> pl.Expr:
            return ((pl.col("margin").sign() + 1) / 2).filter(pl.col("scorer") == scorer).mean()

        gain = accuracy("candidate") - (0.5 if baseline == "chance" else accuracy(baseline))
        gains = scores.group_by("id").agg(gain=gain)
        rows = gains.join(context.rows("relabelled").select("id", "segment"), on="id")
        left_out.update({"no_segment": rows["segment"].null_count()})
        return baseline, rows.drop_nulls().select("segment", pl.lit(True), "gain").iter_rows()
