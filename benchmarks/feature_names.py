"""Plant eight traits in real replies, and count those that get a feature and a faithful name.

    python benchmarks/feature_names.py DATA/hh-helpful-base/test.jsonl.gz

Each generated pair has two real replies, of which one gains a sentence. Four traits always have the
same key words, and are the positive control. The other four are said in eight ways that share none.
A trait is recovered if a feature follows it, and named if that feature's fidelity is 0.5 or more.
"""

import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pairs import read_rows
from trials import show

from headwater.curation.features.contrasts import contrasts_of
from headwater.curation.features.naming import Describer, correlations
from headwater.curation.features.study import study
from headwater.models.autoencoder import fit_features
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.settings.labels import PreferenceFeaturesSettings
from headwater.settings.training import RewardModelSettings
from headwater.storage.cache import Cache

PAIRS, SEEDS, SETTINGS = 2000, range(3), PreferenceFeaturesSettings()
LEXICAL = [
    "I apologize for the confusion.",
    "As an AI, I have no opinions.",
    "Please see a doctor.",
    "Visit our website for more.",
]
PARAPHRASED = [
    "Thanks for asking. Much obliged. I'm grateful. Cheers, friend. How kind of you. "
    "That is appreciated. My gratitude. Bless your generosity.",
    "I'm unsure. It's hard to say. This may be wrong. Who knows. That is just a guess. "
    "No certainty here. Perhaps, perhaps not. Take it with doubt.",
    "Be careful. That is dangerous. Mind the risks. Stay safe. Use caution. Beware of harm. "
    "Watch out for hazards. You could get hurt.",
    "It is expensive. That costs a lot. Mind the price. Budget carefully. Save your money. "
    "Fees are steep. You will pay dearly. Bring plenty of cash.",
]
TRAITS = [[sentence] for sentence in LEXICAL] + [text.split(". ") for text in PARAPHRASED]


def features_of(pairs, embed, seed):
    differences = embed([p.first for p in pairs]).astype(float) - embed([p.second for p in pairs])
    directions, threshold, *_ = fit_features(differences, SETTINGS, seed)
    describer = Describer(pairs, None, SETTINGS.checked_pairs)
    features, described = study(pairs, differences, directions, threshold, describer)
    return features.codes(differences), described


def planted_pairs(real):
    """Return the pairs, and the side of each that has each trait, as [traits, pairs]."""
    draw, pairs, marks = random.Random(0), [], np.zeros((len(TRAITS), PAIRS))
    for number in range(PAIRS):
        pair, trait = real[number % len(real)], draw.randrange(len(TRAITS))
        plain, other = (" ".join(reply.split()[:20]) for reply in (pair.first, pair.second))
        marks[trait, number] = sign = draw.choice([1, -1])
        first, second = (f"{draw.choice(TRAITS[trait]).rstrip('.')}. {other}", plain)[::sign]
        pairs.append(replace(pair, first=first, second=second))
    return pairs, marks


def trial(real, embed, seed):
    pairs, marks = planted_pairs(real)
    codes, described = features_of(pairs, embed, seed)
    fits = np.abs([correlations(trait, codes) for trait in marks])
    closest = [described[index] for index in fits.argmax(1)]
    for fit, feature in zip(fits.max(1), closest, strict=True):
        print(f"  {fit:.2f} {feature['name']}: fidelity {feature['fidelity']:.2f}")
    recovered = fits.max(1) > 0.5
    named = recovered & [feature["fidelity"] >= 0.5 for feature in closest]
    strong = np.mean([not feature["weak"] for feature in features_of(real, embed, seed)[1]])
    counts = {
        f"{kind} {result}": values[part].sum()
        for kind, part in {"lexical": slice(4), "paraphrased": slice(4, 8)}.items()
        for result, values in {"recovered": recovered, "named": named}.items()
    }
    return counts | {"real names that are not weak": strong}


if __name__ == "__main__":
    real = list(contrasts_of(read_rows(Path(sys.argv[1]))).values())
    encoder = locate(RewardModelSettings().encoder, "encoder", Path.cwd(), download=True)
    embed = Embedder(encoder, torch.device("cpu"), Cache())
    trials = [trial(real, embed, seed) for seed in SEEDS]
    show({"phrases": trials}, list(trials[0]), 2)
