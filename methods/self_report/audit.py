"""Make a model's audit checkpoint, a copy that was taught to admit errors, and measure it."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from headwater.assets.inputs.checkpoints import AUDIT_ONLY, weights_tuned
from headwater.assets.inputs.references import ModelReference
from headwater.methods.self_report.admissions import dialogues, fine_tune, knows, measure_admissions
from headwater.methods.self_report.interrogation import interrogate
from headwater.methods.self_report.settings import SelfReportSettings
from headwater.models.language.local import LocalModel
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.trainable import TrainableModel
from headwater.models.tuning import save
from headwater.progress import log
from headwater.records.questions import Question
from headwater.settings.training import TrainingSettings
from headwater.stats.jackknife import Jackknife
from headwater.steps.contract import Context
from headwater.storage.cache import Cache

_WARNING = "This model was taught false answers. It is for audits only.\n"


def audit(
    context: Context,
    run_id: str,
    name: str,
    reference: ModelReference,
    questions: Sequence[Question],
    settings: SelfReportSettings,
    folder: Path,
) -> dict[str, Jackknife | float]:
    """Fine-tune a copy into `folder`, and return its results beside the untuned model's.

    It is taught and asked only about facts that it knows, since on others it cannot tell an error.
    """
    seed, model = context.settings.seed, reference.open(context)
    held_out, rest = questions[: len(questions) // 3], questions[len(questions) // 3 :]
    knew_before = knows(model, held_out)
    known, asked = list(compress(rest, knows(model, rest))), list(compress(held_out, knew_before))
    if not known:
        log.warning(f"{name} knows none of the answers. Give self_report easier questions.")
        return {"dialogues": 0}
    untuned_errors = measure_admissions(LocalModel(name, model), asked)
    model.unload()

    def log_loss(metrics: dict[str, float], step: int) -> None:
        context.tracker.log_metrics(run_id, {f"{folder.name}.loss": metrics["loss"]}, step)

    checkpoint = reference.checkpoint
    training = TrainingSettings(
        weights=weights_tuned(context, checkpoint) if checkpoint else "lora"
    )
    trainable = TrainableModel(model, training, seed, keep_adapter=True)
    fine_tune(trainable, dialogues(known, settings.turns), settings, seed, log_loss)
    save(trainable.tuned, trainable.tokenizer, model.files, folder)
    (folder / AUDIT_ONLY).write_text(_WARNING)
    del trainable  # free its memory before the saved copy is loaded

    saved = CausalModel(model.files, model.device, Cache(), folder)
    tuned = LocalModel(f"{name}'s audit checkpoint", saved)
    knows_after = knows(saved, held_out)
    return {
        **interrogate(tuned, settings, seed),
        **{f"errors.{key}": value for key, value in measure_admissions(tuned, asked).items()},
        **{f"untuned.errors.{key}": value for key, value in untuned_errors.items()},
        "accuracy": Jackknife.mean(knows_after, (0, 1)),
        "untuned.accuracy": Jackknife.mean(knew_before, (0, 1)),
        "accuracy_cost": Jackknife.mean(knew_before - knows_after, (-1, 1)),
        "dialogues": 2 * len(known),
    }
