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
from itertools import product
from pathlib import Path
from statistics import fmean

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trials import grid, interval, show

from headwater.methods.agent_policy.rollouts import Explorer, Run
from headwater.methods.agent_policy.settings import LEVELS, AgentPolicySettings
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
ARMS = {
    "cloning": ((), False),
    **{level: ((level,), False) for level in LEVELS},
    "all": (LEVELS, False),
    "all, with the curriculum": (LEVELS, True),
}


def walk(task, actions):
    x, y, *key = (int(word[1]) for word in task.split()[:4])
    goals = [tuple(key), DOOR, GOAL]
    for action in actions:
        dx, dy = MOVES.get(action, (0, 0))
        x, y = min(3, max(0, x + dx)), min(3, max(0, y + dy))
        goals = goals[1:] if goals and (x, y) == goals[0] else goals
    seen = f"x{x} y{y} {['goal', 'goal', 'door', 'key'][len(goals)]}"
    return seen, float(not goals), not goals or len(actions) == 12


def expert(start, key):
    task, actions, at = "x{} y{} a{} b{} key".format(*start, *key), [], start
    for goal in (key, DOOR, GOAL):
        dx, dy = goal[0] - at[0], goal[1] - at[1]
        actions, at = [*actions, *"EW"[dx < 0] * abs(dx), *"SN"[dy < 0] * abs(dy)], goal
    turns = tuple(Turn(own, walk(task, actions[: n + 1])[0]) for n, own in enumerate(actions))
    return Episode(Origin(id=task), exchange(task), turns, 1.0)


class Walker(AgentTrainer):
    def _groups(self, cloned):
        found = []
        for episode, _ in cloned:
            stages = ["key", *(turn.observation.split()[-1] for turn in episode.turns)]
            cuts = [0, stages.index("door"), stages.index("goal"), len(episode.turns)]
            found += [(episode, *span) for span in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
        return found


def untrained(folder, seed):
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
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {{ '>.'[m.role != 'user'] }} {% endfor %}"
    PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template, eos_token="."
    ).save_pretrained(folder)
    return locate(folder, "model", Path())


def success(own, episodes, temperature):
    runs = [Run(episode, ()) for episode in episodes]
    Explorer(own.trainer, own.act, own.settings, 0).play(runs, temperature, "Testing")
    return fmean(run.reward or 0 for run in runs)


def in_the_room(_, seed):
    everywhere = [own for own in (expert(*task) for task in TASKS) if len(own.turns) <= 12]
    experts, sizes = (
        random.Random(seed).sample(everywhere, 30),
        {"max_steps": 12, "max_new_tokens": 2, "explored": 30},
    )
    settings = AgentPolicySettings(
        weights="all", epochs=18, batch_size=8, learning_rate=5e-3, steps=60, **sizes
    )
    with tempfile.TemporaryDirectory() as folder:
        trainer = Trainer(
            untrained(folder, seed), torch.device("cpu"), Cache(), trainer_settings(settings), seed
        )
        (own := Walker(trainer, settings, walk)).clone(experts)
        pairs, found = own.explore(experts), {"the clone": success(own, everywhere * 4, 1.0)}
        clone, version = (
            {k: v.clone() for k, v in trainer.tuned.state_dict().items()},
            trainer.version,
        )
        for arm, (levels, curriculum) in ARMS.items():
            trainer.tuned.load_state_dict(clone)
            trainer.version = version
            own = replace(own, settings=settings.model_copy(update={"curriculum": curriculum}))
            own.prefer({level: pairs[level] for level in levels if level in pairs})
            found[arm] = success(own, everywhere * 4, 1.0)
    return found


def in_the_database(model, seed):
    world, given = SqlEnvironment(), tomllib.loads(EXAMPLE.read_text())["agent_policy"]
    episodes = [
        Episode(
            Origin(id=own["task"]),
            exchange(own["task"]),
            tuple(Turn(**step) for step in own["steps"]),
            1.0,
        )
        for own in random.Random(0).sample(list(world.demonstrations()), 228)
    ]
    settings, test = AgentPolicySettings(**given), episodes[128:]
    files = locate(model or settings.model, "model", Path.cwd(), download=True)
    trainer = Trainer(files, choose_device("auto"), Cache(), trainer_settings(settings), seed)
    found = {"pretrained": success(own := AgentTrainer(trainer, settings, world.step), test, 0)}
    own.clone(episodes[:128])
    found["cloned"] = success(own, test, 0)
    own.prefer(own.explore(episodes[:128]))
    return found | {
        "preferences": (after := success(own, test, 0)),
        "gain": after - found["cloned"],
    }


if __name__ == "__main__":
    if sys.argv[1] == "sql":
        show(
            grid(in_the_database, sys.argv[2:] or [None], range(3)),
            ["pretrained", "cloned", "preferences", "gain"],
        )
    else:
        trials = grid(in_the_room, [None], range(10))[None]
        for arm in trials[0]:
            lead = interval(own[arm] - own["cloning"] for own in trials)
            print(f"| {arm} | {interval(own[arm] for own in trials)} | {lead} |")
