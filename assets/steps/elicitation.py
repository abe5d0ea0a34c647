from collections.abc import Mapping
from typing import Any

from headwater.assets.data.minimizing import language_models
from headwater.assets.steps.learning import Shard
from headwater.assets.steps.scoring import Scoring
from headwater.assets.steps.specialist import HeldOut, Result
from headwater.assets.studies.contenders import content_of
from headwater.assets.training.teaching import influence_of
from headwater.audit.versions import registered_versions
from headwater.extras import require_extra
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.settings.scorers import Elicitation
from headwater.steps.contract import Attempt, Context

_MODEL = "elicitation.model"


class LearnUtility(Scoring[Elicitation]):
    """One person's utility over some items, from the answers that they gave `headwater choose`."""

    name = "elicitation"
    headline = ("answers", "items", "agreement")
    is_gated = False

    def __init__(self, table: Elicitation) -> None:
        super().__init__(table, reads_rows=False, embeds=False)

    def prepare(self, context: Context) -> None:
        require_extra("elicitation", self.name)
        if self.table.description:
            language_models(context).prepare(self.table.model, _MODEL, minimized=False)
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        """Lineage gets only keyed hashes of who the person is and of what they want."""
        table, key = self.table, context.workspace.key
        has_answers = (context.workspace.folder / table.answers).exists()
        return super().parameters(context) | {
            **{
                name: key.hash("settings", getattr(table, name))
                for name in ("person", "description", "limits")
            },
            "items_sha256": digest(registered_versions(context, table.registry))
            if table.registry
            else content_of(context, table.items, "elicitation.items"),
            "answers_sha256": content_of(context, table.answers, "elicitation.answers")
            if has_answers
            else None,
            "model_identity": language_models(context).identity(table.model, _MODEL)
            if table.description
            else None,
        }

    def learn(self, context: Context, attempt: Attempt) -> Result:
        from headwater.assets.scorers.choosing import SOURCE, Session
        from headwater.models.tables import save_scorer

        session = Session(context, self.table)
        tensors = save_scorer(
            session.utility.tensors, {"columns": session.items.plan}, attempt.folder
        )
        metrics = {"answers": float(session.answered), "items": len(session.items.rows)}
        if session.answered:
            metrics["agreement"] = session.agreement()
        consumed = influence_of(context, ((row, "") for row in session.ids), "trained")
        notes = ["There are no answers yet. `headwater choose` asks for some."] * (
            not session.answered
        )
        return Result(
            tensors,
            f"a Gaussian process in the {session.kind} space"
            + ", with a prior" * bool(session.prior),
            Shard(tensors, consumed, session.answered, metrics=metrics),
            session.notes + notes,
            {"tables": [SOURCE]},
            {"quoted": {"best": session.best(10), "leanings": list(session.leanings())}},
            session.index,
        )

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOut | None:
        """Only the person could say which of two utilities is more theirs."""
        return None
