"""The asset `federated_reward`: run the federation, and record what each site contributed."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel, consumed_rows
from headwater.assets.inputs.files import digest_of_file
from headwater.assets.training.results import TrainedShard, curves
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.lineage.restrictions import today
from headwater.methods.federated_reward.settings import FederatedRewardSettings, site_source
from headwater.steps.contract import Attempt, Check, Context
from headwater.steps.influence import influence_of

if TYPE_CHECKING:
    import polars as pl

    from headwater.stats.intervals import Floats

ALL_SITES = Check("all_sites", "Every site that was expected took part to the end.", blocking=False)
_MEANING = "1 for a case that is classed rightly. The baseline names the commonest class."


class FederatedReward(ScorerModel[FederatedRewardSettings]):
    """A scorer that sites train together, sharing their geometry and their updates but no row."""

    name = "federated_reward"
    version = 1
    libraries = ("numpy", "scikit-learn", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="federated-reward",
        task="classification",
        description="A scorer trained at several sites, which kept their rows",
    )
    settings_class = FederatedRewardSettings
    checks = (*ScorerModel.checks, ALL_SITES)
    headline = ("sites", "examples", "accuracy", "baseline_accuracy")

    def __init__(self, settings: FederatedRewardSettings) -> None:
        self._sites = {name: site for name, site in settings.sites.items() if not site.withdrawn}
        reads_rows = any(site.source for site in self._sites.values())
        super().__init__(settings, reads_rows, embeds=not settings.label)

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        if self.settings.processes:
            require_extra("federated", "federated_reward.processes", "flwr")
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        tables = {
            name: digest_of_file(context, site.table, f"{self.name}.sites.{name}.table")
            for name, site in self._sites.items()
        }
        # A remote site's data cannot be seen from here, so the model goes stale each day.
        day = today() if self.settings.has_remote_sites else None
        ignored = dict.fromkeys(["address", "certificates", "wait_seconds"])
        return super().parameters(context) | ignored | {"tables": tables, "day": day}

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        import polars as pl

        from headwater.methods.federated_reward.participants import connect_sites, read_site
        from headwater.methods.federated_reward.server import Server
        from headwater.models.tables import save_scorer
        from headwater.stats.intervals import mean

        settings, expected = self.settings, self._expected_sites(context)
        local = {n: read_site(context, settings, n) for n in expected if self._sites[n].is_local}
        with connect_sites(context, settings, local) as transport:
            server = Server(transport, settings, list(expected), curves(context, attempt, []))
            weights, counts = server.run()
        self._require_same_encoder(context, server.schema)
        hashes = {name: member["contribution"] for name, member in server.members.items()}
        context.tracker.log_inputs(attempt.run_id, [(site_source(n), h) for n, h in hashes.items()])
        index = _index_sites(context, hashes)[0]
        cases = [case for name in local if name in hashes for case in local[name].cases]
        contributed = influence_of(context, ((row, "") for row in index["id"]), "contributed")
        trained = consumed_rows(context, [case for case in cases if not case.held_out], "trained")
        details: dict[str, Any] = {"sites": server.members, "counts": counts.astype(int).tolist()}
        metrics = {"sites": float(len(server.active)), "sites_expected": len(expected)}
        if scores := _scores_from_counts(*details["counts"]):
            metrics |= mean(scores["candidate"]).named("accuracy")
            metrics["baseline_accuracy"] = fmean(scores["base"])
        tensors = save_scorer({"weights": weights}, server.schema, attempt.folder)
        tables = [data.table for data in local.values() if data.table]
        method = "FedProx" if settings.proximal else "FedAvg"
        examples = sum(member["rows"] for member in server.members.values())
        return TrainingResult(
            tensors,
            method if settings.calibration == "none" else f"{method} after manifold calibration",
            TrainedShard(tensors, pl.concat([contributed, trained]), examples, metrics=metrics),
            [*(note for table in tables for note in table.notes), *server.notes],
            details,
            page={"sites": server.members},
            index=pl.concat([index, *(table.index for table in tables)]),
            base=self.base(context),
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        stayed, expected = build.metrics["sites"], build.metrics["sites_expected"]
        message = f"{stayed:.0f} of {expected:.0f} sites stayed to the end."
        return [*super().check(context, build), ALL_SITES.result(stayed == expected, message)]

    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.assets.training.cases import unseen
        from headwater.methods.federated_reward.participants import read_site
        from headwater.models.serving.predictions import class_probabilities

        if self.settings.has_remote_sites:  # only the counts that the sites sent are known
            scores = _scores_from_counts(*builds["candidate"].details["counts"])
            return HeldOutScores(scores, _MEANING) if scores else None
        sites = (read_site(context, self.settings, name) for name in self._expected_sites(context))
        cases = unseen(context, [case for site in sites for case in site.cases], builds.values())
        if not cases:
            return None
        labels = np.array([case.label for case in cases])
        scores = {
            name: (class_probabilities(tensors, inputs).argmax(1) == labels).astype(float)
            for name, tensors, inputs in self.inputs_for(context, builds, cases)
        }
        scores["base"] = (np.bincount(labels).argmax() == labels).astype(float)
        return HeldOutScores(scores, _MEANING, consumed_rows(context, cases, "measured"))

    def take_part(self, context: Context, site: str) -> dict[str, Any]:
        """Serve as one site until the server is done, for `Project.site`."""
        from headwater.methods.federated_reward.participants import run_site

        return run_site(context, site)

    def _expected_sites(self, context: Context) -> list[str]:
        """Return the sites that have not withdrawn, and that no privacy request covers."""
        return _index_sites(context, dict.fromkeys(sorted(self._sites), ""))[1]["file"].to_list()

    def _require_same_encoder(self, context: Context, schema: Mapping[str, Any]) -> None:
        encoder = self.encoder(context)
        if schema.get("encoder") != (encoder and encoder.identity(context.workspace.cache)):
            raise InputError(
                "The sites' features are not those that these settings describe. Give the server"
                " the same federated_reward.label and federated_reward.encoder."
            )


def _index_sites(context: Context, hashes: Mapping[str, str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Index each site's contribution as one row. Return the index, and its usable part."""
    from headwater.assets.data.indexing import admitted, index_entry

    rows = [index_entry(context, site_source(name), hashes[name], {}, name, 0) for name in hashes]
    return admitted(context, rows)


def _scores_from_counts(totals: list[int], correct: list[int]) -> dict[str, Floats]:
    """Expand per-class counts into a 0 or 1 for each held-out case. Empty if there are none."""
    import numpy as np

    cases = [(label, n) for label, total in enumerate(totals) for n in range(total)]
    commonest = totals.index(max(totals))
    candidate = np.array([n < correct[label] for label, n in cases], float)
    base = np.array([label == commonest for label, _ in cases], float)
    return {"candidate": candidate, "base": base} if cases else {}
