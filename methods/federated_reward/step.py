from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel, reach_of
from headwater.assets.inputs.files import content_of
from headwater.assets.training.results import TrainedShard, curves
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.lineage.restrictions import today
from headwater.methods.federated_reward.settings import FederatedRewardSettings, site_source
from headwater.steps.contract import Attempt, Check, Context
from headwater.steps.influence import influence_of

ALL_SITES = Check("all_sites", "Every site that was expected took part to the end.", blocking=False)
_ONLY_TRANSPORT = ("address", "certificates", "wait_seconds")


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

    def __init__(self, table: FederatedRewardSettings) -> None:
        self._sites = {name: site for name, site in table.sites.items() if not site.withdrawn}
        self._is_open = not all(site.is_local for site in self._sites.values())
        super().__init__(table, any(site.source for site in self._sites.values()), not table.label)

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        if self.settings.processes:
            require_extra("federated", "federated_reward.processes", "flwr")
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        """What a site elsewhere holds cannot be seen from here, so it is asked again each day."""
        tables = {
            n: content_of(context, own.table, f"{self.name}.sites.{n}.table")
            for n, own in self._sites.items()
        }
        day = today() if self._is_open else None
        return (
            super().parameters(context)
            | dict.fromkeys(_ONLY_TRANSPORT)
            | {"tables": tables, "day": day}
        )

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        import numpy as np
        import polars as pl

        from headwater.assets.data.indexing import admitted, entry
        from headwater.methods.federated_reward.participants import federation, holdings_of
        from headwater.methods.federated_reward.server import Server
        from headwater.models.tables import save_scorer
        from headwater.stats.intervals import mean

        settings, expected = self.settings, self._expected(context)
        local = {n: holdings_of(context, settings, n) for n in expected if self._sites[n].is_local}
        with federation(context, settings, local) as ask:
            weights, counts = (
                server := Server(ask, settings, list(expected), curves(context, attempt, []))
            ).run()
        self._require_our_encoder(context, server.inputs)
        for name, own in server.members.items():
            context.tracker.log_input(attempt.run_id, site_source(name), own["contribution"])
        given = admitted(
            context,
            [
                entry(context, site_source(n), own["contribution"], {}, n, 0)
                for n, own in server.members.items()
            ],
        )[0]
        cases = [
            case for name, held in local.items() if name in server.members for case in held.cases
        ]
        consumed = [
            influence_of(context, ((row, "") for row in given["id"]), "contributed"),
            reach_of(context, [case for case in cases if not case.held_out], "trained"),
        ]
        metrics = {"sites": float(len(server.present)), "sites_expected": len(expected)}
        if (scores := _scores(counts.astype(int).tolist()))["base"]:
            metrics |= mean(np.array(scores["candidate"])).named("accuracy")
            metrics["baseline_accuracy"] = float(np.mean(scores["base"]))
        tensors = save_scorer({"weights": weights}, server.inputs, attempt.folder)
        tables = [held.table for held in local.values() if held.table]
        details = {
            "sites": server.members,
            "counts": counts.astype(int).tolist(),
        }
        return TrainingResult(
            tensors,
            ("FedProx" if settings.proximal else "FedAvg")
            + " after manifold calibration" * (settings.calibration != "none"),
            TrainedShard(
                tensors,
                pl.concat(consumed),
                sum(own["rows"] for own in server.members.values()),
                metrics=metrics,
            ),
            [*(note for table in tables for note in table.notes), *server.notes],
            details,
            {"sites": server.members},
            pl.concat([given, *(table.index for table in tables)]),
            base=self.base(context),
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [*super().check(context, build), check_sites(build.metrics)]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.assets.training.cases import unseen
        from headwater.methods.federated_reward.participants import holdings_of
        from headwater.models.serving.predictions import class_chances

        meaning = "1 for a case that is classed rightly. The baseline names the commonest class."
        if self._is_open:
            counted = _scores(contenders["candidate"].details["counts"])
            return (
                HeldOutScores({n: np.array(own) for n, own in counted.items()}, meaning)
                if counted["base"]
                else None
            )
        cases = [
            c
            for name in self._expected(context)
            for c in holdings_of(context, self.settings, name).cases
        ]
        if not (cases := unseen(context, cases, contenders.values())):
            return None
        labels = np.array([case.label for case in cases])
        said = {
            name: class_chances(tensors, inputs).argmax(1)
            for name, tensors, inputs in self.inputs_for(context, contenders, cases)
        }
        said["base"] = np.bincount(labels).argmax()
        scores = {name: (own == labels).astype(float) for name, own in said.items()}
        return HeldOutScores(scores, meaning, reach_of(context, cases, "measured"))

    def take_part(self, context: Context, site: str) -> dict[str, Any]:
        """Serve as one site until the server is done, for `Project.site`."""
        from headwater.methods.federated_reward.participants import take_part

        return take_part(context, site)

    def _expected(self, context: Context) -> list[str]:
        """Without those that are under a request."""
        from headwater.assets.data.indexing import admitted, entry

        entries = [
            entry(context, site_source(name), "", {}, name, 0) for name in sorted(self._sites)
        ]
        return admitted(context, entries)[1]["file"].to_list()

    def _require_our_encoder(self, context: Context, inputs: Mapping[str, Any]) -> None:
        encoder = self.encoder(context)
        if inputs.get("encoder") != (encoder and encoder.identity(context.workspace.cache)):
            raise InputError(
                "The sites' features are not those that these settings describe. Give the server"
                " the same federated_reward.label and federated_reward.encoder."
            )


def _scores(counts: list[list[int]]) -> dict[str, list[float]]:
    """Each held-out case's, from each class's cases and right ones."""
    totals, rights = counts
    places = [(label, n) for label, total in enumerate(totals) for n in range(total)]
    commonest = totals.index(max(totals))
    return {
        "candidate": [float(n < rights[label]) for label, n in places],
        "base": [float(label == commonest) for label, _ in places],
    }


def check_sites(metrics: Mapping[str, float]) -> CheckResult:
    stayed, expected = metrics["sites"], metrics["sites_expected"]
    return ALL_SITES.result(
        stayed == expected, f"{stayed:.0f} of {expected:.0f} sites stayed to the end."
    )
