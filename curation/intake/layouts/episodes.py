"""The layout of agent episodes: a task, the steps taken, and a reward."""

from typing import Any

from headwater.curation.intake.conversations.messages import as_message, parse_messages
from headwater.curation.intake.conversations.parts import as_json
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.layouts.base import Layout, has, prompt_of, record, with_system
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import as_list, decode, parse_number
from headwater.curation.intake.vocabulary import MESSAGES, PROMPT, TRAJECTORY
from headwater.records.schema import Message, Row

_REWARD = ("reward", "final_reward")
_TASK = (*PROMPT, "task", "initial_observation")


def _message(role: str, content: Any) -> Message:
    """Make a message, writing a structured action or observation as JSON."""
    if isinstance(content, list | dict):
        content = as_json(content) or str(content)
    return as_message(role, content)


def _read_episode(row: Fields, _: Labels) -> list[Row]:
    if isinstance(history := decode(row.get("turn_history")), dict):
        actions, observations = (as_list(history.get(key)) for key in ("actions", "observations"))
        rewards = as_list(history.get("rewards") or [None] * len(actions))
        if not len(actions) == len(observations) == len(rewards):
            raise UnreadableError("lists_differ_in_length")
        steps = list(zip(actions, observations, rewards, strict=True))
    else:
        turns = as_list(first(row, *TRAJECTORY, *MESSAGES))
        if not all(isinstance(turn, dict) and "action" in turn for turn in turns):
            return [_episode(parse_messages(turns, "user"), row)]
        steps = [(turn["action"], turn.get("observation"), turn.get("reward")) for turn in turns]
    if (start := row.get("initial_observation")) is not None:
        messages = [_message("user", start)]
    elif is_blank(first(row, *PROMPT)):
        messages = with_system(row, [as_message("user", row.get("task"))])
    else:
        messages = prompt_of(row)
    for action, observation, reward in steps:
        messages.append(_message("assistant", action) | {"score": parse_number(reward)})
        messages.append(_message("tool", observation))
    return [_episode(messages, row)]


def _episode(messages: list[Message], row: Fields) -> Row:
    """Split the task off at the first action. Without a final reward, the last step's counts."""
    start = next((i for i, m in enumerate(messages) if m["role"] == "assistant"), len(messages))
    rewards = [parse_number(first(row, *_REWARD)), *(m.get("score") for m in reversed(messages))]
    reward = next((value for value in rewards if value is not None), None)
    return record("episode", messages[:start], messages[start:], label=reward)


def _is_episode(row: Fields) -> bool:
    is_rewarded_chat = has(row, MESSAGES) and first(row, *_REWARD) not in (None, "")
    return is_rewarded_chat or has(row, (*TRAJECTORY, "turn_history"), _REWARD + _TASK)


EPISODE = Layout("episode", "prompt messages steps reward", _is_episode, _read_episode)
