"""Cut demonstrations into groups of steps. Each strategy returns the steps that begin a group."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import torch

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import TokenizedSequence
from headwater.records.episodes import Episode
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats

_ENTROPY_PERCENTILE = 80  # a step above it begins a group
_MAX_CHARS = 300  # of a task or an action in the question
_QUESTION = """\
An agent was given this task: {task}

Its last actions were:
{earlier}

Its next action is:
{action}

Does that action begin a new sub-task? Answer Yes or No."""


def spans(starts: Sequence[int], length: int) -> list[tuple[int, int]]:
    """Partition an episode's steps into (start, end) spans, ignoring starts outside it."""
    return list(pairwise(sorted({0, length, *(start for start in starts if 0 < start < length)})))


def evenly(length: int, groups: int, steps: int | None) -> list[int]:
    return list(range(0, length, steps)) if steps else [length * n // groups for n in range(groups)]


def by_entropy(entropies: Sequence[Floats]) -> list[list[int]]:
    threshold = np.percentile(np.concatenate(entropies), _ENTROPY_PERCENTILE)
    return [np.flatnonzero(episode > threshold).tolist() for episode in entropies]


@torch.no_grad()
def action_entropies(policy: CausalModel, sequence: TokenizedSequence) -> Floats:
    """Return the policy's mean entropy over the tokens of each action."""
    with policy.precision():
        log_probs = policy.scorer.read([sequence], 1.0, whole=True).distributions
    per_token = torch.special.entr(log_probs.exp()).sum(1).cpu().double().numpy()
    boundaries = np.flatnonzero(np.diff(np.flatnonzero(sequence.loss_mask)) > 1) + 1
    return np.array([action.mean() for action in np.split(per_token, boundaries)])


def by_model(model: LanguageModel, episode: Episode) -> list[int]:
    """Ask a yes-or-no question about each step, which suits a small model and needs no parsing."""
    actions, starts = [turn.action[:_MAX_CHARS] for turn in episode.turns], []
    for step, action in enumerate(actions[1:], 1):
        earlier = "\n".join(actions[max(0, step - 3) : step])
        question = _QUESTION.format(task=episode.task[-_MAX_CHARS:], earlier=earlier, action=action)
        with suppress(RefusedError):
            if model.choose(exchange(question), ["Yes", "No"], [episode.origin.voters]) == 0:
                starts.append(step)
    return starts
