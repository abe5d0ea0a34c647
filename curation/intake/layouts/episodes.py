"""Agent episodes: a task, the steps taken, and a reward."""

from typing import Any

from headwater.curation.intake.layouts.base import MESSAGES, PROMPT, Layout, has, prompt_of, record
from headwater.curation.intake.messages import Scale, as_json, parse_messages, say
from headwater.curation.intake.rows import Fields, UnreadableError, first
from headwater.curation.intake.values import as_list, decode, parse_number
from headwater.records.schema import Message, Row

_TRAJECTORY = ("traj", "trajectory", "steps")
_REWARD = ("reward", "final_reward")


def _text(value: Any) -> Any:
    return as_json(value) or str(value) if isinstance(value, list | dict) else value


def _step(action: Any, observation: Any, reward: Any) -> list[Message]:
    acted = say("assistant", _text(action))
    acted["score"] = parse_number(reward)
    return [acted, say("tool", _text(observation))]


def _episode(row: Fields, _: Scale) -> list[Row]:
    history = decode(row.get("turn_history"))
    if isinstance(history, dict):
        actions, observations = (
            as_list(history.get("actions")),
            as_list(history.get("observations")),
        )
        columns = actions, observations, as_list(history.get("rewards") or [None] * len(actions))
        if len(set(map(len, columns))) > 1:
            raise UnreadableError("lists_differ_in_length")
        steps = list(zip(*columns, strict=True))
    else:
        items = as_list(first(row, *_TRAJECTORY, *MESSAGES))
        if not all(isinstance(item, dict) and "action" in item for item in items):
            return [_from_messages(parse_messages(items, "user"), row)]
        steps = [(item["action"], item.get("observation"), item.get("reward")) for item in items]
    if (start := row.get("initial_observation")) is not None:
        task = [say("user", _text(start))]
    else:
        task = prompt_of(row) or [say("user", row.get("task"))]
    return [_from_messages(task + [message for step in steps for message in _step(*step)], row)]


def _from_messages(messages: list[Message], row: Fields) -> Row:
    """The task is all before the first action. Without a final reward, the last step's counts."""
    start = next((i for i, m in enumerate(messages) if m["role"] == "assistant"), len(messages))
    rewards = [parse_number(first(row, *_REWARD)), *(m.get("score") for m in reversed(messages))]
    reward = next((value for value in rewards if value is not None), None)
    return record("episode", messages[:start], messages[start:], label=reward)


def _fits(row: Fields) -> bool:
    logged = has(row, MESSAGES) and first(row, *_REWARD) not in (None, "")
    return logged or has(
        row, (*_TRAJECTORY, "turn_history"), (*_REWARD, *PROMPT, "task", "initial_observation")
    )


EPISODE = Layout("episode", _fits, _episode)
