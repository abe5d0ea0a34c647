"""Apply the user's approved rules and knobs to the preference features, after every refit."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from headwater.assets.inputs.encoders import embedder_for
from headwater.assets.inputs.language_models import language_models
from headwater.curation.features.contrasts import Contrast, contrasts_of
from headwater.curation.features.naming import Describer
from headwater.curation.features.study import Features
from headwater.curation.relabelling import LabelDecision
from headwater.ledger.entries import Build
from headwater.models.weights import Tensors
from headwater.settings.labels import Approval, PreferenceFeaturesSettings
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context


def embedding_differences(context: Context, pairs: Sequence[Contrast]) -> Floats:
    """Return each pair's first embedding minus its second, as [pairs, width]."""
    embed = embedder_for(context, "preference_features")
    texts = [text for pair in pairs for text in (pair.first, pair.second)]
    vectors = embed(texts, [pair.ids for pair in pairs for _ in range(2)]).astype(np.float64)
    return np.asarray(vectors[::2] - vectors[1::2])


def describer_of(
    context: Context, settings: PreferenceFeaturesSettings, pairs: Sequence[Contrast]
) -> Describer:
    setting, name = "preference_features.namer", settings.namer
    model = language_models(context).open(name, setting, minimized=True) if name else None
    return Describer(pairs, model, settings.checked_pairs)


class FittedFeatures:
    """The current features, for the step `asset`, which must store `record` as `approvals`."""

    def __init__(self, context: Context, asset: str) -> None:
        assert context.settings.preference_features
        self._context, self._asset = context, asset
        self._settings = context.settings.preference_features
        self.features = Features.load(context.folder(context.current("preference_features")))
        self.record: dict[str, dict[str, Any]] = {}

    def label_decisions(self) -> dict[str, LabelDecision]:
        """Return the rules' labels by comparison. Where two rules disagree, the votes stand."""
        proposed: dict[str, list[LabelDecision]] = {}
        for name, rule in sorted(self._context.settings.relabel.rules.items()):
            if not (match := self._match(name, rule)):
                continue
            feature, sign = match
            codes = self._codes[:, feature] * sign
            strong = (codes != 0) & (abs(codes) >= rule.strength * self.features.peaks[feature])
            for key, code in zip(compress(self._contrasts, strong), codes[strong], strict=True):
                label = float((code > 0) == (rule.prefer == "with"))
                proposed.setdefault(key, []).append(LabelDecision(label, "rule", f"rule:{name}"))
            self.record[name]["pairs"] = int(strong.sum())
        unanimous = (key for key in proposed if len({d.label for d in proposed[key]}) == 1)
        return {key: proposed[key][0] for key in unanimous}

    def adjusted(self, head: Tensors) -> Tensors:
        """Add the knobs' weights to a linear reward model, and the annotators' slopes if asked."""
        settings, features = self._context.settings.reward_model, self.features
        weights = head["weights"].astype(np.float64)
        for name, knob in sorted(settings.knobs.items()):
            if match := self._match(name, knob):
                feature, sign = match
                unit = features.directions[feature] / features.peaks[feature]
                weights[: len(unit)] += knob.weight * sign * unit
        tensors = {"weights": weights}
        if settings.per_annotator:
            tensors["directions"] = features.directions / features.scales[:, None]
            tensors |= {f"annotator.{who}": slopes for who, slopes in features.annotators.items()}
        return {name: array.astype(np.float32) for name, array in tensors.items()}

    def _match(self, name: str, approval: Approval) -> tuple[int, float] | None:
        """Return the feature that a description fits and its sign, or None if it is suspended."""
        train = [i for i, pair in enumerate(self._contrasts.values()) if pair.split == "train"]
        pairs = [pair for pair in self._contrasts.values() if pair.split == "train"]
        describer = describer_of(self._context, self._settings, pairs)
        feature, correlation = describer.match(approval.description, self._codes[train])
        # The description may quote people's words, so the ledger knows it by a keyed hash.
        key = self._context.workspace.key
        token = key.hash("approval", [approval.description, approval.approved])
        is_weak = not correlation or abs(correlation) < self._settings.min_match
        suspended = is_weak or token in self._suspended
        self.record[name] = {
            "approval": token,
            "feature": feature + 1,
            "match": round(abs(correlation), 3),
            "suspended": suspended,
        }
        return None if suspended else (feature, np.sign(correlation))

    @cached_property
    def _suspended(self) -> set[str]:
        builds = self._context.workspace.ledger.history(Build, self._asset)
        records = (r for build in builds for r in build.details.get("approvals", {}).values())
        return {record["approval"] for record in records if record["suspended"]}

    @cached_property
    def _contrasts(self) -> Mapping[str, Contrast]:
        return contrasts_of(self._context.rows("unlearned"))

    @cached_property
    def _codes(self) -> Floats:
        pairs = list(self._contrasts.values())
        return self.features.codes(embedding_differences(self._context, pairs))
