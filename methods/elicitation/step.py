from collections.abc import Callable, Mapping
from typing import Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel
from headwater.assets.inputs.files import content_of
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.results import TrainedShard
from headwater.audit.reports.terminal import Json
from headwater.audit.versions import registered_versions
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.hashing import digest
from headwater.ledger.entries import Build, ModelSpec
from headwater.methods.elicitation.settings import ElicitationSettings
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence_of

_MODEL = "elicitation.model"


class Elicitation(ScorerModel[ElicitationSettings]):
    """One person's utility over some items, from the answers that they gave `headwater choose`."""

    name = "elicitation"
    version = 1
    libraries = ("botorch", "torch")
    model_spec = ModelSpec(
        suffix="utility",
        task="ranking",
        description="One person's utility, learned from their choices",
    )
    settings_class = ElicitationSettings
    headline = ("answers", "items", "agreement")
    is_gated = False

    def __init__(self, table: ElicitationSettings) -> None:
        super().__init__(table, reads_rows=False, embeds=False)

    def prepare(self, context: Context) -> None:
        require_extra("elicitation", self.name, "botorch")
        if self.settings.description:
            language_models(context).prepare(self.settings.model, _MODEL, minimized=False)
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        table = self.settings
        has_answers = (context.workspace.folder / table.answers).exists()
        return super().parameters(context) | {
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

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from headwater.methods.elicitation.session import Session
        from headwater.models.tables import save_scorer

        session = Session(context, self.settings)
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
        return TrainingResult(
            tensors,
            f"a Gaussian process in the {session.kind} space"
            + ", with a prior" * bool(session.prior),
            TrainedShard(tensors, consumed, session.answered, metrics=metrics),
            session.notes + notes,
            page={"quoted": {"best": session.best(10), "leanings": list(session.leanings())}},
            index=session.index,
        )

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        """Only the person could say which of two utilities is more theirs."""
        return None

    def choose(
        self, context: Context, ask: Callable[[Json, Json], str], questions: int, top: int
    ) -> dict[str, Any]:
        """Ask the person up to so many questions, for `Project.choose`."""
        self.prepare(context)
        from headwater.methods.elicitation.session import Session

        session = Session(context, self.settings)
        goal = session.answered + questions
        while session.answered < goal and (pair := session.question()):
            if (answer := ask(*map(session.items.shown, pair))) == "quit":
                break
            if answer not in ("a", "b", "skip"):
                raise InputError("An answer is one of a, b, skip and quit.")
            first, second = pair if answer == "a" else pair[::-1]
            (session.skip if answer == "skip" else session.answer)(first, second)
        return {
            "answers": session.answered,
            "best": session.best(top),
            "leanings": dict(session.leanings()),
        }
