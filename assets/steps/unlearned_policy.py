"""The `unlearned_policy` step: make a model forget some data without retraining it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import check_weights, pretrained
from headwater.assets.inputs.checkpoints import exported_as, reload_policy, weights_tuned
from headwater.assets.inputs.files import digest_of_file
from headwater.assets.inputs.references import ModelReference, identity_of
from headwater.assets.training.results import curves
from headwater.checks.models import CHECKPOINT_CHECKS
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.releases import last_release
from headwater.lineage.restrictions import UNLEARNED, Restrictions, erased_exactly
from headwater.progress import log
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import UnlearnedPolicySettings
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.influence import influence, inherited

if TYPE_CHECKING:
    import polars as pl

    from headwater.assets.training.forget_sets import ForgetSets
    from headwater.models.policy.causal_model import CausalModel
    from headwater.models.policy.rendering import TokenizedExample
    from headwater.records.questions import Question

_MODEL = "unlearned_policy.model"


class UnlearnedPolicy(Step):
    """A model made to forget some rows or files, by NPO, SimNPO, gradient difference or RMU.

    Without files it takes the latest tainted policy, and is idle while there is none.
    """

    name = "unlearned_policy"
    version = 1
    libraries = ("peft", "torch", "transformers")
    group = "unlearning"
    kinds = frozenset({"huggingface", "pytorch"})
    checks = CHECKPOINT_CHECKS
    judges = "policy"

    def __init__(self, table: UnlearnedPolicySettings) -> None:
        self.settings = table
        if not table.model:
            self.inputs = ("policy",) if table.forget else ("relabelled",)

    def prepare(self, context: Context) -> None:
        identity_of(context, self.settings.model, _MODEL, download=True)
        self._file_hashes(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        table, policy = self.settings, self._policy(context)
        parameters = table.model_dump() | self._file_hashes(context)
        parameters |= context.settings.model_dump(include={"seed", "device"})
        if policy is None:
            return parameters | {"base_sha256": identity_of(context, table.model, _MODEL)}
        barred = None if table.forget else digest(sorted(_barred(context, policy)))
        inherited_keys = ("base_sha256", "weights", "load_in_4bit", "thinking")
        base = {key: policy.fingerprint.parameters.get(key) for key in inherited_keys}
        return parameters | base | {"policy": policy.version, "rows": barred}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.assets.training.forget_sets import sets_from_files, sets_from_rows

        table, policy = self.settings, self._policy(context)
        if table.model:
            subject = ModelReference.named(context, table.model, _MODEL)
        elif policy:
            subject = ModelReference.of(context, policy)
        else:
            return _idle("No stored policy learned from rows that may no longer be used.")
        if table.forget or policy is None:
            return self._unlearn(context, attempt, subject, sets_from_files(context, table), None)
        barred = _barred(context, policy)
        if not (sets := sets_from_rows(context, policy, barred)).forget:
            return _idle(
                "The rows that taint the policy are votes or copies of what others also said, or"
                " their text is no longer stored."
            )
        return self._unlearn(context, attempt, subject, sets, barred)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        if build.namespace != "weights":
            return [c.result(True, "Not measured: nothing was unlearned.") for c in self.checks]
        return check_weights(build, reload_policy(context, build))

    def _unlearn(
        self,
        context: Context,
        attempt: Attempt,
        subject: ModelReference,
        sets: ForgetSets,
        barred: pl.Series | None,
    ) -> Files:
        from headwater.models.policy.trainable import TrainableModel
        from headwater.models.tuning import save, tensors_of
        from headwater.models.unlearning.canaries import canaries
        from headwater.models.unlearning.unlearner import WATCHED, base_loss_gap, unlearn
        from headwater.models.weights import version_of_weights
        from headwater.records.questions import Question

        table, seed, policy = self.settings, context.settings.seed, subject.checkpoint
        trained = policy.fingerprint.parameters if policy else table.model_dump()
        model = subject.open(context)
        # `forgetting` tests on the start of the holdout, so early stopping watches its end.
        watched = sets.holdout[-WATCHED:] if table.stop_at_holdout else []
        forget = self._render(model, "forget", sets.forget)
        retain = self._render(model, "retain", sets.retain)
        holdout = self._render(model, "holdout", watched)
        handicap = base_loss_gap(model.base(), forget, holdout) if policy and holdout else 0.0
        if policy and barred is not None:
            planted = canaries(int(policy.metrics.get("canaries", 0)), trained["seed"])
            secrets = [Question.of(canary).as_example() for canary in planted]
            forget += model.renderer().take(secrets, None)[0]
        weights = weights_tuned(context, policy) if policy else table.weights
        tuning = TrainingSettings(weights=weights, layers=trained.get("layers"))
        trainable = TrainableModel(model, tuning, seed, keep_adapter=True)

        report = curves(context, attempt, [])
        result = unlearn(trainable, forget, retain, holdout, table, seed, report, handicap)
        save(trainable.tuned, trainable.tokenizer, subject.files, attempt.folder)
        parent = policy or exported_as(context, subject.files)
        tokens = int(result.metrics["tokens"])
        return Files(
            "weights",
            version_of_weights(tensors_of(trainable.tuned)),
            metrics=result.metrics | {"examples": len(forget)},
            details={
                "shard_tokens": [tokens],
                "unlearning": {"method": table.method, "stop": result.stop, "tokens": tokens}
                | {"steps": int(result.metrics["steps"]), "examples": len(forget)},
            },
            tables={} if barred is None else {"forget": barred.sort().to_frame()},
            consumed=_consumed(context, parent, barred, retain, holdout),
            parent=parent,
            base=policy.base if policy else pretrained(str(table.model), subject.files),
        )

    def _render(
        self, model: CausalModel, name: str, questions: Sequence[Question]
    ) -> list[TokenizedExample]:
        """Tokenize one set. Only the holdout may be empty, and a forget file must fit whole."""
        renderer = model.renderer(self.settings.max_length)
        examples, left_out = renderer.take([question.as_example() for question in questions], None)
        must_be_whole = name == "forget" and self.settings.forget
        if (name != "holdout" and not examples) or (must_be_whole and left_out):
            row, reason = next(iter(left_out.items()), ("it", "no rows"))
            raise InputError(
                f"The model cannot take the {name} set ({row}: {reason})."
                " Check the set's rows, or raise unlearned_policy.max_length."
            )
        if left_out:
            log.warning(f"The model cannot take {len(left_out):,} examples of the {name} set.")
        return examples

    def _policy(self, context: Context) -> Build | None:
        if self.settings.model:
            return None
        return context.current("policy") if self.settings.forget else tainted_policy(context)

    def _file_hashes(self, context: Context) -> dict[str, str | None]:
        files = {key: getattr(self.settings, key) for key in ("forget", "retain", "holdout")}
        return {
            key: digest_of_file(context, file, f"{self.name}.{key}") for key, file in files.items()
        }


def in_use(context: Context) -> list[Build]:
    """List the champion policy and the current one, in that order, where they exist."""
    ledger = context.workspace.ledger
    release = last_release(context.workspace, context.settings, "policy")
    champion = ledger.build(release.champion.build) if release and release.champion else None
    return [build for build in (champion, ledger.current("policy")) if build]


def tainted_policy(context: Context, among: Sequence[Build] | None = None) -> Build | None:
    """Return the first stored policy that learned from rows that may no longer be used."""
    workspace = context.workspace
    restrictions = Restrictions.in_force(workspace, context.settings)
    if among is None:
        among = [*in_use(context), *workspace.ledger.history(Build, "policy")]
    stored = (build for build in among if workspace.store.has("weights", build.version))
    tainted = (build for build in stored if restrictions.tainted_rows(workspace, build))
    # Skip a policy that an erasure by retraining is about to delete.
    exact = Restrictions.of(erased_exactly(restrictions.requests))
    return next((build for build in tainted if not exact.tainted_rows(workspace, build)), None)


def _idle(reason: str) -> Files:
    return Files("documents", digest(reason), details={"verdict": "idle", "reason": reason})


def _barred(context: Context, policy: Build) -> pl.Series:
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return restrictions.tainting(context.workspace, policy)


def _consumed(
    context: Context,
    parent: Build | None,
    barred: pl.Series | None,
    retain: Sequence[TokenizedExample],
    holdout: Sequence[TokenizedExample],
) -> pl.DataFrame:
    """List the parent's rows, with the forgotten ones marked, and those that guided unlearning."""
    import polars as pl

    retained = influence(context, (example.raw for example in retain), "retained")
    watched = influence(context, (example.raw for example in holdout), "stopped_by")
    # The holdout decided only when to stop, so an evaluation may still use its prompts.
    tables = [retained, watched.with_columns(opening=pl.lit(""))]
    if parent and barred is not None:
        via = pl.when(pl.col("id").is_in(barred.implode())).then(pl.lit(UNLEARNED)).otherwise("via")
        tables.append(context.table(parent, "consumed").select("id", "opening", via=via).unique())
    elif parent:
        tables.append(inherited(context, parent, "parent"))
    return pl.concat(tables).with_columns(shard=pl.lit(None, pl.Int32))
