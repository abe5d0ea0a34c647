"""Use the fitted preference features: match what the user approved to them, after every refit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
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


def differences_of(context: Context, pairs: Sequence[Contrast]) -> Floats:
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


@dataclass(frozen=True)
class Match:
    feature: int
    correlation: float  # negative where the description fits the feature's low end
    is_suspended: bool


class FittedFeatures:
    """For the step `asset`, which keeps `record` in its details under `approvals`."""

    def __init__(self, context: Context, asset: str) -> None:
        assert context.settings.preference_features
        self._context, self._asset = context, asset
        self._settings = context.settings.preference_features
        self.features = Features.load(context.folder(context.current("preference_features")))
        self.record: dict[str, dict[str, Any]] = {}

    def rulings(self) -> dict[str, LabelDecision]:
        """By comparison. Where two rules disagree, the votes stand."""
        said: dict[str, list[LabelDecision]] = {}
        for name, rule in sorted(self._context.settings.relabel.rules.items()):
            if (match := self._match(name, rule)).is_suspended:
                continue
            codes = self._codes[:, match.feature] * np.sign(match.correlation)
            strong = (codes != 0) & (
                abs(codes) >= rule.strength * self.features.peaks[match.feature]
            )
            keys = list(self._contrasts)
            for at in np.flatnonzero(strong):
                label = float((codes[at] > 0) == (rule.prefer == "with"))
                said.setdefault(keys[at], []).append(LabelDecision(label, "rule", f"rule:{name}"))
            self.record[name]["pairs"] = int(strong.sum())
        return {key: own[0] for key, own in said.items() if len({r.label for r in own}) == 1}

    def adjusted(self, head: Tensors) -> Tensors:
        """A linear reward model with its knobs turned, and perhaps each annotator's slopes."""
        settings, features = self._context.settings.reward_model, self.features
        weights = head["weights"].astype(np.float64)
        for name, knob in sorted(settings.knobs.items()):
            if not (match := self._match(name, knob)).is_suspended:
                unit = features.directions[match.feature] / features.peaks[match.feature]
                weights[: len(unit)] += knob.weight * np.sign(match.correlation) * unit
        tensors = {"weights": weights}
        if settings.per_annotator:
            tensors["directions"] = features.directions / features.scales[:, None]
            tensors |= {f"annotator.{who}": slopes for who, slopes in features.annotators.items()}
        return {name: array.astype(np.float32) for name, array in tensors.items()}

    def _match(self, name: str, approval: Approval) -> Match:
        train = [at for at, pair in enumerate(self._contrasts.values()) if pair.split == "train"]
        pairs = [pair for pair in self._contrasts.values() if pair.split == "train"]
        describer = describer_of(self._context, self._settings, pairs)
        feature, correlation = describer.match(approval.description, self._codes[train])
        # The description may quote people's words, so the ledger knows it by a keyed hash.
        token = self._context.workspace.key.hash(
            "approval", [approval.description, approval.approved]
        )
        is_weak = not correlation or abs(correlation) < self._settings.min_match
        suspended = is_weak or token in self._suspended
        self.record[name] = {
            "approval": token,
            "feature": feature + 1,
            "match": round(abs(correlation), 3),
            "suspended": suspended,
        }
        return Match(feature, correlation, suspended)

    @cached_property
    def _suspended(self) -> set[str]:
        builds = self._context.workspace.ledger.history(Build, self._asset)
        records = (own for build in builds for own in build.details.get("approvals", {}).values())
        return {record["approval"] for record in records if record["suspended"]}

    @cached_property
    def _contrasts(self) -> Mapping[str, Contrast]:
        return contrasts_of(self._context.rows("unlearned"))

    @cached_property
    def _codes(self) -> Floats:
        pairs = list(self._contrasts.values())
        return self.features.codes(differences_of(self._context, pairs))
