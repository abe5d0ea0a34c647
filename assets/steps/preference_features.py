"""The `preference_features` step: find and name what annotators prefer, with an autoencoder."""

from typing import Any

from headwater.assets.inputs.encoders import encoder_files, encoder_parameters
from headwater.assets.inputs.language_models import language_models
from headwater.assets.reporting import document, keep_findings, publish
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.settings.labels import PreferenceFeaturesSettings
from headwater.steps.contract import Attempt, Check, Context, Files, Step
from headwater.steps.influence import influence_of

_NAMER = "preference_features.namer"
_PAIRS_PER_FEATURE = 20
_ENOUGH = Check("enough_pairs", "There are 20 training pairs for each feature.", blocking=False)
_NAMED = Check("names_hold", "At least half of the names pass their test.", blocking=False)


class PreferenceFeatures(Step):
    """The ways in which replies differ, each with a tested name and its effect on who wins."""

    name = "preference_features"
    version = 1
    libraries = ("scikit-learn", "torch", "transformers")
    group = "studies"
    kinds = frozenset({"huggingface", "pytorch"})
    inputs = ("unlearned",)
    checks = (_ENOUGH, _NAMED)

    def __init__(self, table: PreferenceFeaturesSettings) -> None:
        self.settings = table

    def prepare(self, context: Context) -> None:
        encoder_files(context, self.name, download=True)
        if self.settings.namer:
            language_models(context).prepare(self.settings.namer, _NAMER, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        namer = self.settings.namer
        return {
            **self.settings.model_dump(exclude={"min_match"}),
            **encoder_parameters(context, self.name),
            "name": context.settings.name,
            "namer_identity": namer and language_models(context).identity(namer, _NAMER),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl
        from threadpoolctl import threadpool_limits

        from headwater.assets.data.features import describer_of, embedding_differences
        from headwater.curation.features.contrasts import contrasts_of
        from headwater.curation.features.study import predictive_power, study
        from headwater.models.autoencoder import fit_features
        from headwater.models.weights import version_of_weights

        pairs = list(contrasts_of(context.rows("unlearned")).values())
        train = [pair for pair in pairs if pair.split == "train"]
        if sum(any(vote.label != 0.5 for vote in pair.votes) for pair in train) < 2:
            raise InputError(
                "preference_features learns from preference pairs, and the train split has fewer"
                " than two. Add such a source, or remove the table."
            )
        differences = embedding_differences(context, pairs)
        fitted_on = differences[[pair.split == "train" for pair in pairs]]
        seed = context.settings.seed
        directions, threshold, explained = fit_features(fitted_on, self.settings, seed)
        describer = describer_of(context, self.settings, train)
        with threadpool_limits(1, "blas"):  # so that the bits do not depend on the number of cores
            features, described = study(train, fitted_on, directions, threshold, describer)
            metrics = predictive_power(pairs, differences, features.codes(differences)) | {
                "train_pairs": len(train),
                "explained": explained,
                "features": len(described),
                "weak_names": sum(feature["weak"] for feature in described),
                "decided": sum(feature["verdict"] != "inconclusive" for feature in described),
                "annotators": len(features.annotators),
            }
        features.save(attempt.folder)
        keep_findings(attempt, features=described)
        plain = [{k: v for k, v in f.items() if k not in ("name", "examples")} for f in described]
        page = {"metrics": metrics, "features": plain, "namer": self.settings.namer}
        publish(self, context, attempt, {"features": described}, **page)
        consumed = []
        for split, via in {"train": "fitted", "test": "measured"}.items():
            rows = ((row, p.opening) for p in pairs if p.split == split for row in p.ids)
            consumed.append(influence_of(context, rows, via))
        content = [described, version_of_weights(features.tensors())]
        return document(self, context, metrics, content, consumed=pl.concat(consumed))

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        pairs, count = int(build.metrics["train_pairs"]), int(build.metrics["features"])
        weak, enough = int(build.metrics["weak_names"]), pairs >= _PAIRS_PER_FEATURE * count
        advice = "" if enough else " That is too few to trust: lower preference_features.features."
        sample = f"{count} features were fitted to {pairs:,} pairs.{advice}"
        names = f"{weak} of {count} names are weak. Read their examples."
        return [_ENOUGH.result(enough, sample), _NAMED.result(2 * weak <= count, names)]
