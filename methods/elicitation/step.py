"""The asset `elicitation`: ask a person to compare items, and register their utility."""

from collections.abc import Callable, Mapping
from typing import Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel
from headwater.assets.inputs.files import digest_of_file
from headwater.assets.inputs.language_models import language_models
from headwater.assets.training.results import TrainedShard
from headwater.audit.reports.terminal import Json
from headwater.audit.versions import registered_versions
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, ModelSpec
from headwater.lineage.releases import model_specs
from headwater.methods.elicitation.settings import ElicitationSettings
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence_of

_MODEL = "elicitation.model"


class Elicitation(ScorerModel[ElicitationSettings]):
    """One person's utility over some items, from the answers that they gave `headwater choose`."""

    name = "elicitation"
    version = 4
    libraries = ("numpy", "scipy", "torch")
    model_spec = ModelSpec(
        suffix="utility",
        task="ranking",
        description="One person's utility, learned from their choices",
    )
    settings_class = ElicitationSettings
    headline = ("answers", "items", "agreement")
    is_gated = False

    def __init__(self, settings: ElicitationSettings) -> None:
        super().__init__(settings, reads_rows=False, embeds=False)

    def prepare(self, context: Context) -> None:
        models = {"policy", "reward_model", *context.settings.methods}
        if self.settings.registry not in {None, *models, *model_specs(context.workspace)}:
            raise InputError(
                f"The registry has no {self.settings.registry}. In elicitation.items, name policy,"
                " reward_model or a method that trains a model."
            )
        if self.settings.description:
            language_models(context).prepare(self.settings.model, _MODEL, minimized=False)
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, answers, model = self.settings, None, None
        if settings.registry:
            items: str | None = digest(registered_versions(context, settings.registry))
        else:
            items = digest_of_file(context, settings.items, "elicitation.items")
        if (context.workspace.folder / settings.answers).exists():
            answers = digest_of_file(context, settings.answers, "elicitation.answers")
        if settings.description:
            model = language_models(context).identity(settings.model, _MODEL)
        hashes = {"items_sha256": items, "answers_sha256": answers, "model_identity": model}
        return super().parameters(context) | hashes

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from headwater.methods.elicitation.session import Session
        from headwater.models.tables import save_scorer

        session = Session(context, self.settings)
        items, notes = session.items, list(session.items.notes)
        tensors = save_scorer(session.utility.tensors, {"columns": items.plan}, attempt.folder)
        metrics = {"answers": float(session.answered), "items": len(items.rows)}
        if session.answered:
            metrics["agreement"] = session.agreement()
        else:
            notes.append("There are no answers yet. `headwater choose` asks for some.")
        method = f"a Gaussian process in the {session.space_kind} space"
        if session.prior:
            method += ", with a prior"
            metrics["prior_scale"] = session.utility.prior_scale
        elif self.settings.description.strip():
            notes.append("The description is not used, since elicitation.model cannot read it.")
        consumed = influence_of(context, ((row, "") for row in session.ids), "trained")
        shard = TrainedShard(tensors, consumed, session.answered, metrics=metrics)
        page = {"quoted": {"best": session.best_items(10), "leanings": session.feature_slopes()}}
        return TrainingResult(tensors, method, shard, notes, page=page, index=session.index)

    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        """Return no scores, since only the person could say which of two utilities is better."""
        return None

    def choose(
        self, context: Context, ask: Callable[[Json, Json], str], questions: int, top: int
    ) -> dict[str, Any]:
        """Collect up to `questions` answers and return the `top` items, for `Project.choose`."""
        self.prepare(context)
        from headwater.methods.elicitation.session import Session

        session = Session(context, self.settings)
        goal = session.answered + questions
        while session.answered < goal and (pair := session.next_question()):
            answer = ask(*map(session.items.display, pair))
            if answer == "quit":
                break
            if answer == "skip":
                session.skip(*pair)
            elif answer in ("a", "b"):
                session.answer(*(pair if answer == "a" else pair[::-1]))
            else:
                raise InputError("An answer must be a, b, skip or quit.")
        best, slopes = session.best_items(top), dict(session.feature_slopes())
        return {"answers": session.answered, "best": best, "leanings": slopes}
