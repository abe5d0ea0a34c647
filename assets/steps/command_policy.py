"""The `policy` step under `policy.trainer`: hand the training rows to the user's own command."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.checkpoints import parent_of
from headwater.assets.steps.outside_policy import (
    SERVING_SETTINGS,
    OutsidePolicy,
    count_tokens,
    weights_in,
)
from headwater.assets.training.command import (
    INPUT,
    OUTPUT,
    files_named,
    require_program,
    run_trainer,
)
from headwater.assets.training.results import TrainedShard
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.models.hub import ModelFiles
from headwater.progress import log
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence_of_rows

if TYPE_CHECKING:
    import polars as pl

_KINDS_IN = {
    "pairs.jsonl": ["pair"],
    "ratings.jsonl": ["rating"],
    "chats.jsonl": ["chat", "episode"],
}


class CommandPolicy(OutsidePolicy):
    """A chat model, tuned by the command in `policy.trainer`."""

    def __init__(self, command: list[str]) -> None:
        super().__init__()
        self._command = command

    def prepare(self, context: Context) -> None:
        require_program(context.workspace.folder, self._command)
        super().prepare(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        trainer = {"trainer": self._command, "trainer_files": files_named(context, self._command)}
        return super().parameters(context) | trainer

    def plan(self, context: Context) -> dict[str, int]:
        """Count the `examples` and `tokens` that the trainer is given."""
        from headwater.models.loading import load_tokenizer

        tokenizer, examples, tokens = load_tokenizer(self.base(context)), 0, 0
        for rows in _training_rows(context):
            examples, tokens = examples + rows.height, tokens + count_tokens(tokenizer, rows)
        return {"examples": examples, "tokens": tokens}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        base, size = self.base(context), self.plan(context)
        parent = parent_of(context, base)
        if not size["examples"]:
            raise InputError("policy.trainer has no rows to learn from. Add feedback.")
        if unused := context.settings.policy.model_fields_set - SERVING_SETTINGS - {"trainer"}:
            log.warning(f"policy.trainer does not get these settings: {', '.join(sorted(unused))}.")
        with context.workspace.store.scratch() as work:
            key = [self.parameters(context), _write_inputs(context, base, work / INPUT)]
            with attempt.intermediates.phase(key, size["tokens"]) as (state, was_trained):
                if not was_trained:
                    self._train_into(context, work, state.parent)
        trained = attempt.intermediates.folder_of(key)
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(trained, attempt.folder, False, hidden, os.link, dirs_exist_ok=True)
        tensors = weights_in(context, base, attempt.folder)
        consumed = pl.concat(influence_of_rows(context, rows) for rows in _training_rows(context))
        reused = size["tokens"] * was_trained
        shard = TrainedShard(
            tensors, consumed, size["examples"], size["tokens"], reused_tokens=reused
        )
        outline = pl.concat(chunk.read("id", "split") for chunk in context.chunks("relabelled"))
        method = f"the command `{' '.join(self._command)}`"
        return self.checkpoint(context, tensors, outline, [shard], parent, method=method)

    def _train_into(self, context: Context, work: Path, target: Path) -> None:
        from headwater.models.importing import copy_checkpoint

        for left_by_a_failure in target.iterdir():
            left_by_a_failure.unlink()
        base, printed = self.base(context), target / "trainer.log"
        run_trainer(context, self._command, work, printed)
        output = ModelFiles(f"The trainer's {OUTPUT}/", f"{OUTPUT}/", None, work / OUTPUT)
        copy_checkpoint(output, base, target)
        weights_in(context, base, target)  # weights that do not load must not be kept for reuse
        printed.unlink()


def _training_rows(context: Context) -> Iterator[pl.DataFrame]:
    """Yield the train split by chunk, without the ties and neutral ratings."""
    import polars as pl

    from headwater.records.schema import conform

    is_undecided = pl.col("kind").is_in(["pair", "rating"]) & (pl.col("label") == 0.5)
    for chunk in context.chunks("relabelled"):
        yield conform(chunk.read()).filter(~is_undecided, split="train")


def _write_inputs(context: Context, base: ModelFiles, folder: Path) -> list[str]:
    """Write each kind of row in TRL's layout, link to the base, and return the files' hashes."""
    import polars as pl

    from headwater.audit.export import export_rows

    folder.mkdir()
    (folder / "base").symlink_to(base.folder)
    for name, kinds in _KINDS_IN.items():
        chunks = (rows.filter(pl.col("kind").is_in(kinds)) for rows in _training_rows(context))
        export_rows(chunks.__iter__, folder / name)
    return [digest_file(folder / name) for name in _KINDS_IN]
