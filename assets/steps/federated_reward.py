from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headwater.assets.steps.learning import Shard, curves
from headwater.assets.steps.scoring import Scoring, reach_of
from headwater.assets.steps.specialist import HeldOut, Result
from headwater.assets.studies.contenders import content_of
from headwater.assets.training.teaching import influence_of
from headwater.checks.scorers import ALL_SITES, check_sites
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, Verdict
from headwater.people.directory import site_source
from headwater.restrictions import today
from headwater.settings.scorers import FederatedReward
from headwater.steps.contract import Attempt, Context

_ONLY_TRANSPORT = ("address", "certificates", "wait_seconds")


class Federate(Scoring[FederatedReward]):
    """A scorer that sites train together, sharing their geometry and their updates but no row."""

    name = "federated_reward"
    checks = (*Scoring.checks, ALL_SITES)
    headline = ("sites", "examples", "accuracy", "baseline_accuracy")

    def __init__(self, table: FederatedReward) -> None:
        self._sites = {name: site for name, site in table.sites.items() if not site.withdrawn}
        self._is_open = not all(site.is_local for site in self._sites.values())
        super().__init__(table, any(site.source for site in self._sites.values()), not table.label)

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        if self.table.processes:
            require_extra("federated", "federated_reward.processes")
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

    def learn(self, context: Context, attempt: Attempt) -> Result:
        import numpy as np
        import polars as pl

        from headwater.assets.data.indexing import admitted, entry
        from headwater.assets.scorers.sites import federation, holdings_of
        from headwater.models.federated.server import Server
        from headwater.models.tables import save_scorer
        from headwater.statistics import mean

        settings, expected = self.table, self._expected(context)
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
            "tables": list(map(site_source, settings.sites)),
        }
        return Result(
            tensors,
            ("FedProx" if settings.proximal else "FedAvg")
            + " after manifold calibration" * (settings.calibration != "none"),
            Shard(
                tensors,
                pl.concat(consumed),
                sum(own["rows"] for own in server.members.values()),
                metrics=metrics,
            ),
            [*(note for table in tables for note in table.notes), *server.notes],
            self.base_details(context) | details,
            {"sites": server.members},
            pl.concat([given, *(table.index for table in tables)]),
        )

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return [*super().check(context, build), check_sites(build.metrics)]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOut | None:
        import numpy as np

        from headwater.assets.scorers.cases import unseen
        from headwater.assets.scorers.sites import holdings_of
        from headwater.models.serving.predictions import class_chances

        meaning = "1 for a case that is classed rightly. The baseline names the commonest class."
        if self._is_open:
            counted = _scores(contenders["candidate"].details["counts"])
            return (
                HeldOut({n: np.array(own) for n, own in counted.items()}, meaning)
                if counted["base"]
                else None
            )
        cases = [
            c
            for name in self._expected(context)
            for c in holdings_of(context, self.table, name).cases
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
        return HeldOut(scores, meaning, reach_of(context, cases, "measured"))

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
