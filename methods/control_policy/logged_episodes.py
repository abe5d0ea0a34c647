"""Turn logged episodes into transitions for the replay buffer."""

import json

import numpy as np

from headwater.methods.control_policy.environment import Spaces, Vector
from headwater.records.episodes import Episode

Transition = tuple[Vector, Vector, float, Vector, bool, bool]  # the arguments of `Replay.add`


def transitions_of(episode: Episode, spaces: Spaces) -> list[Transition] | None:
    """Return an episode's transitions, or None if it has no reward or does not fit the spaces."""
    turns, low, high = episode.turns, spaces.low, spaces.high
    try:
        texts = [episode.task, *(turn.observation for turn in turns)]
        states = [_parse_vector(text, spaces.observations) for text in texts]
        actions = [_parse_vector(turn.action, len(low)) for turn in turns]
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    rewards = [turn.reward or 0.0 for turn in turns]
    if all(turn.reward is None for turn in turns):
        if not turns or episode.reward is None:
            return None
        rewards[-1] = episode.reward
    scaled = [np.clip(2 * (action - low) / (high - low) - 1, -1, 1) for action in actions]
    ends = [step == len(turns) - 1 for step in range(len(turns))]
    terminals = [end and len(turns) < spaces.max_steps for end in ends]  # else it ran out of time
    return list(zip(states, scaled, rewards, states[1:], terminals, ends, strict=False))


def _parse_vector(text: str, size: int) -> Vector:
    vector = np.array(json.loads(text), float).reshape(size)
    if not (abs(vector) < 1e18).all():  # its square must fit a float32
        raise ValueError
    return vector.astype(np.float32)
