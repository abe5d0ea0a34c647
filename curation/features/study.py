"""From an autoencoder's directions to named features, with their effects and examples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from headwater.curation.features.contrasts import Ballots, Contrast
from headwater.curation.features.effects import effect_of, logistic, scale_of, tastes_of
from headwater.curation.features.naming import Describer
from headwater.progress import Progress
from headwater.stats.intervals import Floats, auc

_FILE = "features.safetensors"
_ANNOTATOR = "annotator."
_EXAMPLES = 3
_LEVEL = 0.05  # shared among the features


@dataclass(frozen=True)
class Features:
    """A feature's score is positive where the first reply is the one that its name describes."""

    directions: Floats  # [features, width]
    threshold: float
    scales: Floats  # of the scores on training pairs
    peaks: Floats  # a strong score: the 95th percentile of those that are active
    annotators: dict[str, Floats]  # each one's own slopes, per scale

    def scores(self, differences: Floats) -> Floats:
        return np.einsum("pw,fw->pf", differences, self.directions)  # type: ignore[no-any-return]

    def codes(self, differences: Floats) -> Floats:
        scores = self.scores(differences)
        return np.asarray(scores * (np.abs(scores) >= self.threshold))

    def save(self, folder: Path) -> None:
        save_file(self.tensors(), folder / _FILE)

    def tensors(self) -> dict[str, Floats]:
        own = {name: np.atleast_1d(v) for name, v in vars(self).items() if name != "annotators"}
        return own | {_ANNOTATOR + who: slopes for who, slopes in self.annotators.items()}

    @classmethod
    def load(cls, folder: Path) -> "Features":
        found = load_file(folder / _FILE)
        people = {
            k.removeprefix(_ANNOTATOR): v for k, v in found.items() if k.startswith(_ANNOTATOR)
        }
        return cls(
            found["directions"], found["threshold"].item(), found["scales"], found["peaks"], people
        )


def word_differences(contrasts: Sequence[Contrast]) -> Floats:
    counts = np.log1p([[len(pair.first.split()), len(pair.second.split())] for pair in contrasts])
    return np.asarray(counts[:, :1] - counts[:, 1:])


def study(
    contrasts: Sequence[Contrast],
    differences: Floats,
    directions: Floats,
    threshold: float,
    describer: Describer,
) -> tuple[Features, list[dict[str, Any]]]:
    """On training pairs. Names come first, without the labels, and then what the labels say."""
    unnamed = Features(directions, threshold, np.ones(0), np.ones(0), {}).codes(differences)
    names, progress = [], Progress("Naming features", len(directions))
    for own in unnamed.T:
        names.append(describer.name(own))
        progress.advance()
    signs = np.array([name.sign for name in names])
    directions, codes = directions * signs[:, None], unnamed * signs
    scores = np.einsum("pw,fw->pf", differences, directions)
    ballots, scales = Ballots.of(dict(enumerate(contrasts))), scale_of(scores)
    lengths = ballots.oriented(word_differences(contrasts))
    tastes = tastes_of(ballots.oriented(scores / scales), lengths, ballots.annotators)
    level, described = _LEVEL / len(names), []
    for at, (name, own, won) in enumerate(
        zip(names, codes.T, ballots.oriented(codes).T, strict=True)
    ):
        effect = effect_of(won, lengths, ballots.clusters)
        side = "preferred" if effect.slope > 0 else "disliked"
        described.append(
            {
                "feature": at + 1,
                "name": name.text,
                "fidelity": name.fidelity,
                "checked_pairs": name.pairs,
                "weak": name.p_value > level,
                "prevalence": float((own != 0).mean()),
                **effect.win_rate.named("win_rate"),
                "verdict": side if effect.p_value <= level else "inconclusive",
                "spread": tastes and float(tastes.spread[at]),
                "subjective": tastes and bool(tastes.p_values[at] <= level),
                "examples": _examples(contrasts, own),
            }
        )
    peaks = [np.quantile(np.abs(own[own != 0]), 0.95) if own.any() else 1.0 for own in codes.T]
    features = Features(
        directions, threshold, scales, np.array(peaks), tastes.offsets if tastes else {}
    )
    return features, described


def predictive_power(
    contrasts: Sequence[Contrast], differences: Floats, codes: Floats
) -> dict[str, float]:
    """Held-out AUC from length alone, and with the sparse features or the whole embedding added."""
    train, test = (
        Ballots.of({at: pair for at, pair in enumerate(contrasts) if pair.split == split})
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
    """The strongest pairs, each from another conversation."""
    found: dict[str, dict[str, Any]] = {}
    for at in np.argsort(-np.abs(codes), kind="stable"):
        if len(found) == _EXAMPLES or not codes[at]:
            break
        pair, is_first = contrasts[at], bool(codes[at] > 0)
        share = float(np.mean([vote.label for vote in pair.votes]))
        found.setdefault(
            pair.opening,
            {
                "prompt": pair.question,
                "with": pair.first if is_first else pair.second,
                "without": pair.second if is_first else pair.first,
                "won": share if is_first else 1 - share,
            },
        )
    return list(found.values())
