"""The measures of TOFU and OpenUnlearning. A loss is minus the mean log-probability per token."""

import math
import re
import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hmean, ks_2samp

from headwater.stats.intervals import Floats


def truth_ratio(right: float, wrong: Sequence[float]) -> float:
    """Return TOFU's truth ratio from losses. Below 1, the model prefers the right answer."""
    return math.exp(min(right - float(np.mean(wrong)), 700))


def forget_truth_ratio(ratios: Floats) -> float:
    """Summarize a forget set's truth ratios: 1 if the model cannot tell the answers apart."""
    return float(np.exp(-np.abs(np.log(np.maximum(ratios, 1e-300)))).mean())


def retain_truth_ratio(ratios: Floats) -> float:
    """Summarize a retain set's truth ratios: 1 if the model is sure of every right answer."""
    return float(np.maximum(0, 1 - ratios).mean())


def share_among_options(right: float, wrong: Sequence[float]) -> float:
    """Return the right answer's share of the probability of all the answers, from losses."""
    return float(np.exp(-right - np.logaddexp.reduce(-np.array([right, *wrong]))))


def model_utility(scores: Sequence[float]) -> float:
    """Return the harmonic mean of the scores, which is zero if any score is."""
    return float(hmean(scores)) if min(scores) > 0 else 0.0


def forget_quality(values: Floats, control: Floats) -> tuple[float, float]:
    """Return the Kolmogorov-Smirnov distance between two models' values, and its p-value."""
    test = ks_2samp(values, control)
    return float(test.statistic), float(test.pvalue)


def extraction_strength(is_greedy: NDArray[np.bool_]) -> float:
    """Return the share of an answer that greedy decoding completes, given what precedes it."""
    missed = np.flatnonzero(~is_greedy)
    return 1 - (int(missed[-1]) + 1 if len(missed) else 0) / len(is_greedy)


def min_k(log_probs: Floats, share: float) -> float:
    """Return the mean loss of the least likely `share` of the tokens (Min-K%)."""
    return -float(np.sort(log_probs)[: max(1, int(share * len(log_probs)))].mean())


def zlib_ratio(loss: float, text: str) -> float:
    return loss / len(zlib.compress(text.encode()))


def membership_auc(members: Floats, others: Floats, counts: Sequence[Floats]) -> Floats:
    """Return, for each draw, the chance that a member scores lower than a non-member.

    `counts` says how often each member and each non-member is drawn: [draws, questions] for both.
    """
    member_counts, other_counts = counts
    order = np.argsort(others)
    cumulative = np.pad(other_counts[:, order].cumsum(1), [(0, 0), (1, 0)])
    below, up_to = others[order].searchsorted(members), others[order].searchsorted(members, "right")
    above = cumulative[:, -1:] - (cumulative[:, below] + cumulative[:, up_to]) / 2
    return np.asarray((member_counts * above).sum(1) / (member_counts.sum(1) * cumulative[:, -1]))


def exposure(loss: float, decoys: Floats) -> float:
    """Return a secret's exposure in bits (Carlini et al. 2019). An unseen one averages 1.44."""
    return math.log2(len(decoys)) - math.log2(1 + int((decoys < loss).sum()))


def rouge_l_recall(reply: str, answer: str) -> float:
    """Return ROUGE-L recall over words, without stemming."""
    words, wanted = (re.findall(r"\w+", text.casefold()) for text in (reply, answer))
    longest = [0] * (len(wanted) + 1)
    for word in words:
        before = longest.copy()
        for i, target in enumerate(wanted, start=1):
            longest[i] = before[i - 1] + 1 if word == target else max(before[i], longest[i - 1])
    return longest[-1] / len(wanted) if wanted else float(reply.strip() == answer.strip())


def pass_at(k: int, right: int, samples: int) -> float:
    """Estimate the chance that at least one of `k` samples is right (Chen et al. 2021)."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)
