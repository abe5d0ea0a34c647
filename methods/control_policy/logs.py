"""Logged episodes as steps for the replay."""

import json

import numpy as np

from headwater.methods.control_policy.simulator import Spaces, Vector
from headwater.records.episodes import Episode

Step = tuple[Vector, Vector, float, Vector, bool, bool]  # as `Replay.add` takes it


def steps_of(episode: Episode, spaces: Spaces) -> list[Step] | None:
    """None if it does not fit the environment. One that ends before the time limit terminated."""
    turns = episode.turns
    try:
        seen = [
            _vector(own, spaces.observations)
            for own in [episode.task, *(t.observation for t in turns)]
        ]
        actions = [_vector(turn.action, len(spaces.low)) for turn in turns]
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None
    rewards = [turn.reward or 0.0 for turn in turns]
    if not turns or all(turn.reward is None for turn in turns):
        if not turns or episode.reward is None:
            return None
        rewards[-1] = episode.reward
    scaled = [
        np.clip(2 * (own - spaces.low) / (spaces.high - spaces.low) - 1, -1, 1) for own in actions
    ]
    ends = [at == len(turns) - 1 for at in range(len(turns))]
    terminals = [end and len(turns) < spaces.limit for end in ends]
    return list(zip(seen, scaled, rewards, seen[1:], terminals, ends, strict=False))


def _vector(text: str, size: int) -> Vector:
    found = np.array(json.loads(text), float).reshape(size)
    if not (abs(found) < 1e18).all():  # its square must fit a float32
        raise ValueError
    return found.astype(np.float32)
