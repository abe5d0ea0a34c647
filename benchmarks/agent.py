"""Cloning, each level of preference, and all of them with and without the curriculum.

    python benchmarks/agent.py grid
    python benchmarks/agent.py sql [MODEL]

`grid`: a two-layer transformer walks a 4 by 4 room to a key, a door and a goal, in 12 steps at
most, from 30 demonstrations. Groups end at those sub-goals. Every arm starts from the same clone,
draws its pairs from the same rollouts, and takes the same 60 steps; `cloning` spends them on more
cloning. The score is success from every start, acting at temperature 1, four times each.

`sql`: a pretrained model in the SQL environment, on the example's settings and episodes. It uses
a GPU where there is one.
"""

import random
import sys
import tempfile
import tomllib
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean
from typing import get_args

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trials import grid, interval, show

from headwater.methods.agent_policy.rollouts import Explorer, Rollout
from headwater.methods.agent_policy.settings import AgentPolicySettings, Level
from headwater.methods.agent_policy.sql_environment import SqlEnvironment
from headwater.methods.agent_policy.trainer import AgentTrainer, trainer_settings
from headwater.models.hub import locate
from headwater.models.loading import choose_device
from headwater.models.policy.trainer import Trainer
from headwater.records.episodes import Episode, Turn
from headwater.records.examples import Origin
from headwater.records.schema import exchange
from headwater.storage.cache import Cache

EXAMPLE = Path(__file__).parent.parent / "examples" / "agent_policy" / "headwater.toml"
MOVES = {"N": (0, -1), "S": (0, 1), "W": (-1, 0), "E": (1, 0)}
CELLS, DOOR, GOAL = list(product(range(4), repeat=2)), (3, 1), (3, 3)
TASKS = [
    (start, key)
    for start in CELLS
    for key in CELLS
    if key[0] < 2 and key[1] < 3 and start != key and start[0] < 3
]
WORDS = [
    *MOVES,
    *(f"{kind}{n}" for kind in "xyab" for n in range(4)),
    "key",
    "door",
    "goal",
    ">",
    ".",
    "?",
]
LEVELS = get_args(Level)
ARMS = {
    "cloning": ((), False),
    **{level: ((level,), False) for level in LEVELS},
    "all": (LEVELS, False),
    "all, with the curriculum": (LEVELS, True),
}


def walk(task, actions):
    """The room as an environment: return the observation, the reward and whether it is done."""
    x, y, *key = (int(word[1]) for word in task.split()[:4])
    goals = [tuple(key), DOOR, GOAL]
    for action in actions:
        dx, dy = MOVES.get(action, (0, 0))
        x, y = min(3, max(0, x + dx)), min(3, max(0, y + dy))
        goals = goals[1:] if goals and (x, y) == goals[0] else goals
    observation = f"x{x} y{y} {['goal', 'goal', 'door', 'key'][len(goals)]}"
    return observation, float(not goals), not goals or len(actions) == 12


def expert(start, key):
    task, actions, cell = "x{} y{} a{} b{} key".format(*start, *key), [], start
    for goal in (key, DOOR, GOAL):
        dx, dy = goal[0] - cell[0], goal[1] - cell[1]
        actions, cell = [*actions, *"EW"[dx < 0] * abs(dx), *"SN"[dy < 0] * abs(dy)], goal
    turns = tuple(Turn(action, walk(task, actions[: n + 1])[0]) for n, action in enumerate(actions))
    return Episode(Origin(id=task), exchange(task), turns, 1.0)


class SubgoalTrainer(AgentTrainer):
    """Cuts each demonstration into groups at its sub-goals."""

    def _groups(self, cloned):
        groups = []
        for episode, _ in cloned:
            stages = ["key", *(turn.observation.split()[-1] for turn in episode.turns)]
            cuts = [0, stages.index("door"), stages.index("goal"), len(episode.turns)]
            groups += [(episode, *span) for span in pairwise(cuts)]
        return groups


def save_random_model(folder, seed):
    """Save a tiny random Llama with a word-level tokenizer, and return its files."""
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(WORDS), **sizes)).save_pretrained(
        folder
    )
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {{ '>.'[m.role != 'user'] }} {% endfor %}"
    PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template, eos_token="."
    ).save_pretrained(folder)
    return locate(folder, "model", Path())


def success_rate(agent, episodes, temperature):
    rollouts = [Rollout(episode, ()) for episode in episodes]
    explorer = Explorer(agent.trainer, agent.env_step, agent.settings, 0)
    explorer.play(rollouts, temperature, "Testing")
    return fmean(rollout.reward or 0 for rollout in rollouts)


def grid_trial(_, seed):
    all_tasks = [e for e in (expert(*task) for task in TASKS) if len(e.turns) <= 12]
    experts = random.Random(seed).sample(all_tasks, 30)
    sizes = {"max_steps": 12, "max_new_tokens": 2, "explored": 30}
    settings = AgentPolicySettings(
        weights="all", epochs=18, batch_size=8, learning_rate=5e-3, steps=60, **sizes
    )
    with tempfile.TemporaryDirectory() as folder:
        files = save_random_model(folder, seed)
        trainer = Trainer(files, torch.device("cpu"), Cache(), trainer_settings(settings), seed)
        agent = SubgoalTrainer(trainer, settings, walk)
        agent.clone(experts)
        pairs = agent.collect_pairs(experts)
        scores = {"the clone": success_rate(agent, all_tasks * 4, 1.0)}
        clone = {k: v.clone() for k, v in trainer.tuned.state_dict().items()}
        version = trainer.version
        for arm, (levels, curriculum) in ARMS.items():
            trainer.tuned.load_state_dict(clone)
            trainer.version = version
            agent = replace(agent, settings=settings.model_copy(update={"curriculum": curriculum}))
            agent.fit_preferences({level: pairs[level] for level in levels if level in pairs})
            scores[arm] = success_rate(agent, all_tasks * 4, 1.0)
    return scores


def sql_trial(model, seed):
    world, table = SqlEnvironment(), tomllib.loads(EXAMPLE.read_text())["agent_policy"]
    episodes = [
        Episode(
            Origin(id=row["task"]),
            exchange(row["task"]),
            tuple(Turn(**step) for step in row["steps"]),
            1.0,
        )
        for row in random.Random(0).sample(list(world.demonstrations()), 228)
    ]
    settings, test = AgentPolicySettings(**table), episodes[128:]
    files = locate(model or settings.model, "model", Path.cwd(), download=True)
    trainer = Trainer(files, choose_device("auto"), Cache(), trainer_settings(settings), seed)
    agent = AgentTrainer(trainer, settings, world.step)
    scores = {"pretrained": success_rate(agent, test, 0)}
    agent.clone(episodes[:128])
    scores["cloned"] = success_rate(agent, test, 0)
    agent.fit_preferences(agent.collect_pairs(episodes[:128]))
    return scores | {
        "preferences": (after := success_rate(agent, test, 0)),
        "gain": after - scores["cloned"],
    }


if __name__ == "__main__":
    if sys.argv[1] == "sql":
        show(
            grid(sql_trial, sys.argv[2:] or [None], range(3)),
            ["pretrained", "cloned", "preferences", "gain"],
        )
    else:
        trials = grid(grid_trial, [None], range(10))[None]
        for arm in trials[0]:
            lead = interval(trial[arm] - trial["cloning"] for trial in trials)
            print(f"| {arm} | {interval(trial[arm] for trial in trials)} | {lead} |")
