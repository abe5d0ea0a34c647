"""Cut demonstrations into groups of steps. Each function gives the steps at which groups begin."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import TokenizedSequence
from headwater.records.episodes import Episode
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats

_UNUSUAL = 80  # the percentile of entropy above which a step begins a group
_SHOWN = 300  # characters of a task or an action
_QUESTION = """\
An agent was given this task: {task}

Its last actions were:
{earlier}

Its next action is:
{action}

Does that action begin a new sub-task? Answer Yes or No."""


def spans(starts: Sequence[int], length: int) -> list[tuple[int, int]]:
    """They partition the steps, whatever the starts."""
    return list(pairwise(sorted({0, length, *(at for at in starts if 0 < at < length)})))


def evenly(length: int, groups: int, steps: int | None) -> list[int]:
    return list(range(0, length, steps)) if steps else [length * n // groups for n in range(groups)]


def by_entropy(entropies: Sequence[Floats]) -> list[list[int]]:
    threshold = np.percentile(np.concatenate(entropies), _UNUSUAL)
    return [np.flatnonzero(own > threshold).tolist() for own in entropies]


@torch.no_grad()
def action_entropies(policy: CausalModel, side: TokenizedSequence) -> Floats:
    """For each action, the mean over its tokens."""
    with policy.precision():
        log_probs = policy.scorer.read([side], 1.0, whole=True).distributions
    per_token = torch.special.entr(log_probs.exp()).sum(1).double().cpu().numpy()
    gaps = np.flatnonzero(np.diff(np.flatnonzero(side.scored)) > 1) + 1
    return np.array([own.mean() for own in np.split(per_token, gaps)])


def by_model(model: LanguageModel, episode: Episode) -> list[int]:
    """One question for each step, which a small model can answer and no parsing can fail on."""
    actions, starts = [turn.action[:_SHOWN] for turn in episode.turns], []
    for at in range(1, len(actions)):
        earlier = "\n".join(actions[max(0, at - 3) : at])
        asked = _QUESTION.format(task=episode.task[-_SHOWN:], earlier=earlier, action=actions[at])
        try:
            starts += [at] * (
                model.choose(exchange(asked), ["Yes", "No"], [episode.origin.voters]) == 0
            )
        except RefusedError:
            continue
    return starts
