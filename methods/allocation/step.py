from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.method import Method
from headwater.assets.reporting import document, keep_findings, publish
from headwater.audit.reports.terminal import Json, interval, printable, say, table
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.allocation.settings import AllocationSettings
from headwater.steps.contract import Attempt, Check, Context, Files

if TYPE_CHECKING:
    from headwater.methods.allocation.effects import Unit

_ENOUGH = Check("enough_rows", "The segments have the rows that the tolerance asks for.", False)
_SPREAD = Check("clear_cut", "Effects are not bunched at the last one chosen.", blocking=False)


class Allocation(Method[AllocationSettings]):
    """The segments that should get a limited budget, with a bound on what the choice may lose."""

    name = "allocation"
    version = 1
    libraries = ("numpy", "scipy")
    settings_class = AllocationSettings
    kinds = frozenset({"python"})
    checks = (_ENOUGH, _SPREAD)

    def __init__(self, table: AllocationSettings) -> None:
        self.settings = table
        self.inputs = () if table.table else ("relabelled", "evaluation")

    def prepare(self, context: Context) -> None:
        self._file(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        path, shared = self._file(context), context.settings.model_dump(include={"name", "seed"})
        content = path and context.workspace.cache.digest_file(path)
        return self.settings.model_dump() | shared | {"table": content}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.allocation.choice import allocate
        from headwater.methods.allocation.effects import estimate, read_units

        table, path, left_out = self.settings, self._file(context), Counter[str]()
        rival, units = (
            ("", read_units(path, table, left_out)) if path else self._scores(context, left_out)
        )
        paired = not path or bool(table.score_fields)
        segments, too_small = estimate(units, paired, table.min_rows)
        if len(segments) <= (table.budget or 1):
            reasons = "".join(f", {n:,} rows had {why}" for why, n in sorted(left_out.items()))
            raise InputError(
                f"allocation needs more segments than its budget, and has {len(segments)}"
                f" ({too_small} had too few rows{reasons}). Lower allocation.budget, or check"
                + (" the fields under [allocation]." if path else " the sources' segment_field.")
            )
        found = allocate(segments, table, context.settings.seed)
        metrics = found["metrics"] | {f"left_out.{why}": n for why, n in left_out.items()}
        metrics["small_segments"] = too_small
        keep_findings(attempt, segments=found["segments"])
        plain = [{k: v for k, v in own.items() if k != "segment"} for own in found["segments"]]
        page = {"metrics": metrics, "segments": plain, "settings": table, "rival": rival}
        publish(self, context, attempt, {"segments": found["segments"]}, **page)
        return document(
            self, context, metrics, [found["segments"], table.model_dump(exclude={"table"})]
        )

    @classmethod
    def show(cls, asset: Json) -> None:
        chosen = (own for own in asset["segments"] if own["chosen"])
        rows = (
            [printable(own["segment"], 60), own["rows"], interval(own, "effect")] for own in chosen
        )
        table(["Chosen segment", ">Rows", "Effect (95%)"], rows)
        say(
            "Their mean effect is {mean_effect:.3g}, or {shrunk_mean_effect:.3g} allowing for luck."
            " At random it would be {random_mean_effect:.3g}.\n"
            "Against the best choice, each loses about {expected_regret:.3g}, and at most"
            " {regret_bound:.3g}. With a budget of {suggested_budget:.0f}, about"
            " {suggested_expected_regret:.3g}.\n"
            "Choosing well takes {rows_to_allocate:,.0f} rows a segment, and estimating every effect"
            " {rows_to_estimate:,.0f}. The median one has {rows_per_segment:,.0f}.".format(
                **asset["metrics"]
            )
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        found = build.metrics
        have, need, near = (
            found["rows_per_segment"],
            found["rows_to_allocate"],
            found["near_the_cut"],
        )
        return [
            _ENOUGH.result(
                have >= need,
                f"The median segment has {have:,.0f} rows, and the tolerance asks for {need:,.0f}.",
            ),
            _SPREAD.result(
                not found["crowded"],
                f"{near:.0f} of {found['segments']:.0f} segments are close to the last one chosen.",
            ),
        ]

    def _file(self, context: Context) -> Path | None:
        if not (name := self.settings.table):
            return None
        if not (path := context.workspace.folder / Path(name).expanduser()).is_file():
            raise InputError(f"allocation.table names {name}, which is not a file. Correct it.")
        return path

    def _scores(self, context: Context, left_out: Counter[str]) -> tuple[str, Iterable[Unit]]:
        """Whom the candidate is compared with, and whether it ranked each pair better than they."""
        import polars as pl

        scores = context.table(context.current("evaluation"), "scores").filter(
            model=self.settings.model
        )
        rival = next((s for s in ("champion", "base", "length") if s in scores["scorer"]), "chance")
        right = (pl.col("margin").sign() + 1) / 2
        theirs = 0.5 if rival == "chance" else right.filter(pl.col("scorer") == rival).mean()
        gains = scores.group_by("id").agg(
            gain=right.filter(pl.col("scorer") == "candidate").mean() - theirs
        )
        rows = gains.join(context.rows("relabelled").select("id", "segment"), on="id")
        left_out.update({"no_segment": rows["segment"].null_count()})
        return rival, rows.drop_nulls().select("segment", pl.lit(True), "gain").iter_rows()
