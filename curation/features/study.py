"""Turn an autoencoder's directions into named features, with their effects and examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from headwater.curation.features.contrasts import Contrast, VoteArrays
from headwater.curation.features.effects import effect_of, fit_random_slopes, logistic, scale_of
from headwater.curation.features.naming import Describer
from headwater.progress import Progress
from headwater.stats.intervals import Floats, auc

_FILE = "features.safetensors"
_ANNOTATOR = "annotator."
_EXAMPLES = 3
_LEVEL = 0.05  # the significance level, divided among the features


@dataclass(frozen=True)
class Features:
    """The fitted features. A score is positive where the name describes the first reply."""

    directions: Floats  # [features, width]
    threshold: float
    scales: Floats  # of the scores on training pairs
    peaks: Floats  # a strong score: the 95th percentile of those that are active
    annotators: dict[str, Floats]  # each annotator's offsets from the pooled slopes, per scale

    def scores(self, differences: Floats) -> Floats:
        return np.einsum("pw,fw->pf", differences, self.directions)  # type: ignore[no-any-return]

    def codes(self, differences: Floats) -> Floats:
        scores = self.scores(differences)
        return np.asarray(scores * (np.abs(scores) >= self.threshold))

    def save(self, folder: Path) -> None:
        save_file(self.tensors(), folder / _FILE)

    def tensors(self) -> dict[str, Floats]:
        arrays = {name: np.atleast_1d(v) for name, v in vars(self).items() if name != "annotators"}
        return arrays | {_ANNOTATOR + who: slopes for who, slopes in self.annotators.items()}

    @classmethod
    def load(cls, folder: Path) -> "Features":
        arrays = load_file(folder / _FILE)
        keys = [key for key in arrays if key.startswith(_ANNOTATOR)]
        annotators = {key.removeprefix(_ANNOTATOR): arrays[key] for key in keys}
        threshold = arrays["threshold"].item()
        return cls(arrays["directions"], threshold, arrays["scales"], arrays["peaks"], annotators)


def word_differences(contrasts: Sequence[Contrast]) -> Floats:
    """Return the first reply's log word count minus the second's, as [pairs, 1]."""
    counts = np.log1p([[len(pair.first.split()), len(pair.second.split())] for pair in contrasts])
    return np.asarray(counts[:, :1] - counts[:, 1:])


def study(
    contrasts: Sequence[Contrast],
    differences: Floats,
    directions: Floats,
    threshold: float,
    describer: Describer,
) -> tuple[Features, list[dict[str, Any]]]:
    """Name the features without the labels, then estimate their effects, on training pairs."""
    unnamed = Features(directions, threshold, np.ones(0), np.ones(0), {}).codes(differences)
    names, progress = [], Progress("Naming features", len(directions))
    for column in unnamed.T:
        names.append(describer.name(column))
        progress.advance()
    signs = np.array([name.sign for name in names])
    directions, codes = directions * signs[:, None], unnamed * signs
    scores = np.einsum("pw,fw->pf", differences, directions)
    votes, scales = VoteArrays.of(dict(enumerate(contrasts))), scale_of(scores)
    lengths = votes.oriented(word_differences(contrasts))
    slopes = fit_random_slopes(votes.oriented(scores / scales), lengths, votes.annotators)
    level, described = _LEVEL / len(names), []
    by_winner = votes.oriented(codes)
    for index, (name, column) in enumerate(zip(names, codes.T, strict=True)):
        effect = effect_of(by_winner[:, index], lengths, votes.clusters)
        side = "preferred" if effect.slope > 0 else "disliked"
        described.append(
            {
                "feature": index + 1,
                "name": name.text,
                "fidelity": name.fidelity,
                "checked_pairs": name.pairs,
                "weak": name.p_value > level,
                "prevalence": float((column != 0).mean()),
                **effect.win_rate.named("win_rate"),
                "verdict": side if effect.p_value <= level else "inconclusive",
                "spread": slopes and float(slopes.spread[index]),
                "subjective": slopes and bool(slopes.p_values[index] <= level),
                "examples": _examples(contrasts, column),
            }
        )
    peaks = [np.quantile(np.abs(c[c != 0]), 0.95) if c.any() else 1.0 for c in codes.T]
    offsets = slopes.offsets if slopes else {}
    return Features(directions, threshold, scales, np.array(peaks), offsets), described


def predictive_power(
    contrasts: Sequence[Contrast], differences: Floats, codes: Floats
) -> dict[str, float]:
    """Return held-out AUC from length alone, with the features, and with the whole embedding."""
    train, test = (
        VoteArrays.of({index: pair for index, pair in enumerate(contrasts) if pair.split == split})
        for split in ("train", "test")
    )
    metrics = {"test_votes": float(len(test.pairs))}
    lengths = word_differences(contrasts)
    for name, columns in {"length": codes[:, :0], "sparse": codes, "dense": differences}.items():
        if len(test.pairs):
            design = np.column_stack([columns, lengths])
            margins = test.oriented(design) @ logistic(train.oriented(design), 3.0)
            metrics |= auc(margins, test.clusters).named(f"{name}_auc")
    return metrics


def _examples(contrasts: Sequence[Contrast], codes: Floats) -> list[dict[str, Any]]:
    """Return a feature's strongest pairs, each from a different conversation."""
    examples: dict[str, dict[str, Any]] = {}
    for index in np.argsort(-np.abs(codes), kind="stable"):
        if len(examples) == _EXAMPLES or not codes[index]:
            break
        pair, is_first = contrasts[index], bool(codes[index] > 0)
        share = float(np.mean([vote.label for vote in pair.votes]))
        example = {
            "prompt": pair.question,
            "with": pair.first if is_first else pair.second,
            "without": pair.second if is_first else pair.first,
            "won": share if is_first else 1 - share,
        }
        examples.setdefault(pair.opening, example)
    return list(examples.values())
