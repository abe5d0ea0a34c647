from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from headwater.assets.steps.learning import Learner, base_of
from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles
from headwater.progress import log
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.steps.learning import Margins
    from headwater.models.policy.language_model import LanguageModel
    from headwater.models.weights import Tensors
    from headwater.records import Pair


class Policy(Learner):
    """A LoRA adapter on a Hugging Face chat model, trained with DPO."""

    name = "policy"
    kinds = frozenset({"huggingface", "pytorch"})
    base_setting = "model"

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.policy.adapter import save, tensors_of
        from headwater.models.policy.dpo import train_dpo

        settings, rows = context.settings.policy, context.rows("relabelled")
        base = _language_model(context, self.base(context))
        pairs = self.training_pairs(context, rows)
        examples, left_out = base.renderer(settings.max_length).take(
            pairs, base.cap(settings.max_pairs)
        )
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in Counter(left_out.values()).items())
        if not examples:
            raise InputError(
                f"No pair suits the policy ({reasons}). Check policy.max_length and policy.model."
            )
        tokens = sum(map(len, examples))
        log.info(
            f"policy: training on {len(examples):,} pairs ({tokens:,} tokens) on {base.device}"
            + (f", leaving out {len(left_out):,} ({reasons})" if left_out else "")
            + (". Set policy.max_pairs to use more" if "over_max_pairs" in reasons else "")
        )
        report = partial(context.tracker.log_metrics, attempt.run_id)
        model, losses = train_dpo(base, examples, settings, context.settings.seed, report)
        save(model, base.files, attempt.folder)
        metrics = {
            "tokens": tokens,
            "steps": len(losses),
            "first_loss": losses[0],
            "last_loss": losses[-1],
        }
        used, truncated = [e.pair for e in examples], [e.pair for e in examples if e.truncated]
        return self.checkpoint(context, tensors_of(model), rows, used, left_out, metrics, truncated)

    def reload(self, context: Context, build: Build) -> Tensors:
        from headwater.models.policy.adapter import tensors_of

        return tensors_of(
            _language_model(context, base_of(context, build), context.folder(build)).load()
        )

    def margins(
        self, context: Context, contenders: Mapping[str, Build], pairs: list[Pair]
    ) -> Margins:
        from headwater.models.policy.judging import judge_policies

        policies = {
            name: _language_model(context, base_of(context, build), context.folder(build))
            for name, build in contenders.items()
        }
        max_length = contenders["candidate"].recipe.parameters["max_length"]
        return judge_policies(policies, pairs, max_length, context.settings.evaluation.max_pairs)


def _language_model(
    context: Context, files: ModelFiles, adapter: Path | None = None
) -> LanguageModel:
    from headwater.models.loading import choose_device
    from headwater.models.policy.language_model import LanguageModel

    return LanguageModel(
        files, choose_device(context.settings.device), context.workspace.cache, adapter
    )
