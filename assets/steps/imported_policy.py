"""The `policy` step while a checkpoint from `headwater import` stands in for training."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import pretrained
from headwater.assets.inputs.checkpoints import base_of, parent_of, refuse_audit_checkpoint
from headwater.assets.steps.outside_policy import OutsidePolicy, count_tokens, weights_in
from headwater.audit.outside_models import imported_policy
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export
from headwater.lineage.restrictions import Restrictions
from headwater.models.hub import ModelFiles
from headwater.progress import log
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence_of, influence_of_rows, inherited

if TYPE_CHECKING:
    import polars as pl

_REMEDY = (
    "Train one on a new export and `headwater import` it, or have Headwater train the policy"
    " again with `headwater import --stop`."
)
TAINTED = f"The imported policy learned from rows that may no longer be used. {_REMEDY}"


def awaits_import(context: Context) -> bool:
    """Say whether the policy is an imported one that is tainted, which no run can replace."""
    build = imported_policy(context.workspace)
    return build is not None and _is_tainted(context, build)


class ImportedPolicy(OutsidePolicy):
    """A chat model that was trained elsewhere. New rows leave it as it is."""

    inputs = ()

    def __init__(self, build: Build) -> None:
        super().__init__()
        self._build = build

    def prepare(self, context: Context) -> None:
        base_of(context, self._build)

    def parameters(self, context: Context) -> dict[str, Any]:
        return self._build.fingerprint.parameters

    def compute(self, context: Context, attempt: Attempt) -> Files:
        raise InputError(f"The imported policy's weights are damaged or tainted. {_REMEDY}")


class PolicyImport(OutsidePolicy):
    """Copies a checkpoint into the store, as having learned from every row of an export."""

    inputs = ()

    def __init__(self, folder: Path, export: Export) -> None:
        super().__init__()
        self._source, self._export = ModelFiles(str(folder), str(folder), None, folder), export

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        refuse_audit_checkpoint(context, str(self._source.folder), "That folder")
        exported = context.workspace.ledger.build(self._export.build)
        as_trained = exported.model_copy(update={"tables": exported.tables | self._consumed})
        if _is_tainted(context, as_trained):
            raise InputError(
                f"{self._export.path} holds rows that may no longer be used, and so does a model"
                " that learned from it. Export again, and train on that."
            )

    def parameters(self, context: Context) -> dict[str, Any]:
        files = self._source.identity(context.workspace.cache)
        origin = {
            "folder": str(self._source.folder),
            "sha256": files,
            "export": self._export.number,
        }
        return super().parameters(context) | {"imported": origin}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.models.importing import copy_checkpoint
        from headwater.models.weights import version_of_weights

        base, exported = self.base(context), context.workspace.ledger.build(self._export.build)
        self._require_same_base(context, base)
        copy_checkpoint(self._source, base, attempt.folder)
        version = version_of_weights(weights_in(context, base, attempt.folder))
        earlier = (b for b in context.workspace.ledger.history(Build) if b.version == version)
        if any(_is_tainted(context, build) for build in earlier):
            raise InputError(
                f"{self._source.folder} has the very weights that learned from rows that may no"
                " longer be used. Train again from the base model."
            )
        parent, (trained, tokens) = parent_of(context, base), self._exported_rows(context, base)
        tables = [trained.with_columns(shard=pl.lit(0))]
        tables += [inherited(context, exported)] if "consumed" in exported.tables else []
        tables += [inherited(context, parent, "parent")] if parent else []
        return Files(
            "weights",
            version,
            metrics={"examples": self._export.count or 0, "tokens": tokens},
            details={"shard_tokens": [tokens], "method": "another trainer, from an export"},
            consumed=pl.concat(tables, how="diagonal"),
            exported=exported,
            parent=parent,
            base=pretrained(context.settings.policy.model, base),
        )

    @property
    def _consumed(self) -> dict[str, str]:
        return {"consumed": self._export.rows}

    def _exported_rows(self, context: Context, base: ModelFiles) -> tuple[pl.DataFrame, int]:
        """Return `consumed` and the tokens. Rows that have since gone have only their ids."""
        import polars as pl

        from headwater.models.loading import load_tokenizer

        ids = context.workspace.store.read_frame("tables", self._export.rows)["id"]
        tokenizer, tables, tokens, held_out = load_tokenizer(base), [], 0, 0
        for chunk in context.chunks("relabelled"):
            rows = chunk.read().filter(pl.col("id").is_in(ids.implode()))
            tables.append(influence_of_rows(context, rows))
            tokens += count_tokens(tokenizer, rows)
            held_out += rows.filter(split="test").height
        if held_out:
            log.warning(
                f"The export has {held_out:,} held-out rows, which now cannot judge this model."
                " For the gate to pass it, train on `headwater export relabelled --split train`."
            )
        gone = ids.filter(~ids.is_in(pl.concat(tables)["id"].implode()))
        tables.append(influence_of(context, ((row_id, "") for row_id in gone), "trained"))
        return pl.concat(tables), tokens

    def _require_same_base(self, context: Context, base: ModelFiles) -> None:
        """Compare an adapter's base with ours: by its files if it is here, or else by its name."""
        from headwater.models.importing import declared_base

        if not (declared := declared_base(self._source)):
            return
        cache, folder = context.workspace.cache, context.workspace.folder / declared
        if os.path.isdir(folder):  # noqa: PTH112
            is_same = ModelFiles("", declared, None, folder).identity(cache) == base.identity(cache)
        else:  # as a name on the Hub, a path on another machine, or a path in the Hub's cache
            names = declared.lower().replace("--", "/").split("/")
            is_same = Path(base.reference).name.lower() in names
        if not is_same:
            raise InputError(
                f"This adapter was trained from {declared}, and policy.model is {base.reference}."
                " Change that setting or, if they are one model, correct adapter_config.json."
            )


def _is_tainted(context: Context, build: Build) -> bool:
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return restrictions.tainted_rows(context.workspace, build) > 0
