"""Cloning, each level of preference, and all of them with and without the curriculum.

A two-layer transformer visits three waypoints in a 5 by 5 room, whose pits end an episode.
It clones 150 demonstrations, which choose at random among the shortest paths. Groups end at the
waypoints. Every arm starts from the same clone, draws its pairs from the same rollouts, and takes
the same steps; one spends them on more cloning. The positive control is given each move into
a pit as a pair. The score is success on 200 new tasks, at temperature 1.
"""

import random
import tempfile
from dataclasses import replace
from itertools import chain, pairwise, product
from pathlib import Path
from statistics import fmean
from typing import get_args

import networkx as nx
import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from trials import Outcome, estimate, grid, interval

from headwater.methods.agent_policy.preferences import Preference
from headwater.methods.agent_policy.rollouts import Explorer, Rollout
from headwater.methods.agent_policy.settings import AgentPolicySettings, Level
from headwater.methods.agent_policy.trainer import AgentTrainer, trainer_settings
from headwater.models.hub import locate
from headwater.models.policy.trainer import Trainer
from headwater.records.episodes import Episode, Turn
from headwater.records.examples import Origin
from headwater.records.schema import exchange
from headwater.storage.cache import Cache

MOVES = {"N": (0, -1), "S": (0, 1), "W": (-1, 0), "E": (1, 0)}
PITS = {(1, 1), (3, 1), (2, 3), (0, 3)}
CELLS = sorted(set(product(range(5), repeat=2)) - PITS)
ROOM = nx.grid_2d_graph(5, 5).subgraph(CELLS)
MAX_MOVES = 20
WORDS = [*MOVES, *(f"{kind}{n}" for kind in "xyab" for n in range(5)), *">.?"]
LEVELS = get_args(Level)
DEFAULT = "all, with the curriculum"
ARMS = {
    "more cloning": ((), False),
    **{level: ((level,), False) for level in LEVELS},
    "all": (LEVELS, False),
    "positive control": (("exact",), False),
    DEFAULT: (LEVELS, True),
}


def walk(task, actions):
    """The room as an environment. An observation is the agent's place and its next waypoint."""
    (x, y), *ahead = waypoints(task)
    for action in actions:
        dx, dy = MOVES.get(action, (0, 0))
        x, y = min(4, max(0, x + dx)), min(4, max(0, y + dy))
        ahead = ahead[1:] if (x, y) == ahead[0] else ahead
    is_over = not ahead or (x, y) in PITS or len(actions) == MAX_MOVES
    return "x{} y{} a{} b{}".format(x, y, *(ahead or [(x, y)])[0]), float(not ahead), is_over


def waypoints(task):
    """Return the start and the waypoints of a task, whose text ends with its first observation."""
    numbers = [int(word[1]) for word in task.split()]
    *later, start, first = zip(numbers[::2], numbers[1::2], strict=True)
    return [start, first, *later]


def expert(draw):
    start, first, *later = stops = draw.sample(CELLS, 4)
    task = "a{} b{} a{} b{} x{} y{} a{} b{}".format(*chain(*later, start, first))
    paths = (draw.choice(sorted(nx.all_shortest_paths(ROOM, *leg))) for leg in pairwise(stops))
    names = {step: name for name, step in MOVES.items()}
    actions = [names[b[0] - a[0], b[1] - a[1]] for path in paths for a, b in pairwise(path)]
    turns = tuple(Turn(action, walk(task, actions[: n + 1])[0]) for n, action in enumerate(actions))
    return Episode(Origin(id=task), exchange(task), turns, 1.0)


def fatal_moves(episode):
    for step, move in product(range(len(episode.turns)), MOVES):
        seen, _, _ = walk(episode.task, [*(turn.action for turn in episode.turns[:step]), move])
        if (int(seen[1]), int(seen[4])) in PITS:
            yield Preference(episode, step, step + 1, [Turn(move, seen)], 1.0)


class SubgoalTrainer(AgentTrainer):
    """Cuts each demonstration into groups at its waypoints."""

    def _groups(self, cloned):
        groups = []
        for episode, _ in cloned:
            aims = [text[-5:] for text in (episode.task, *(t.observation for t in episode.turns))]
            cuts = [n for n in range(1, len(aims)) if aims[n] != aims[n - 1]]
            groups += [(episode, *span) for span in pairwise([0, *cuts, len(episode.turns)])]
        return groups


def save_random_model(folder, seed):
    """Save a tiny random Llama with a word-level tokenizer, and return its files."""
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "eos_token_id": WORDS.index("."),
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


def trial(_, seed):
    draw = random.Random(seed)
    experts, test = ([expert(draw) for _ in range(count)] for count in (150, 200))
    sizes = {"max_steps": MAX_MOVES, "max_new_tokens": 2, "explored": len(experts)}
    settings = AgentPolicySettings(
        weights="all", epochs=16, batch_size=8, learning_rate=5e-3, steps=60, **sizes
    )
    with tempfile.TemporaryDirectory() as folder:
        files = save_random_model(folder, seed)
        trainer = Trainer(files, torch.device("cpu"), Cache(), trainer_settings(settings), seed)
        agent = SubgoalTrainer(trainer, settings, walk)
        agent.clone(experts)
        pairs = agent.collect_pairs(experts)
        pairs["exact"] = agent._tokenize_pairs(list(chain(*map(fatal_moves, experts))))
        scores = {"the clone": success_rate(agent, test, 1.0)}
        clone = {k: v.clone() for k, v in trainer.tuned.state_dict().items()}
        version = trainer.version
        for arm, (levels, curriculum) in ARMS.items():
            trainer.tuned.load_state_dict(clone)
            trainer.version = version
            agent = replace(agent, settings=settings.model_copy(update={"curriculum": curriculum}))
            agent.fit_preferences({level: pairs[level] for level in levels if level in pairs})
            scores[arm] = success_rate(agent, test, 1.0)
    return scores


def run(_):
    trials = grid(trial, [None], range(10))[None]
    scores = {arm: np.array([result[arm] for result in trials]) for arm in trials[0]}
    print("| | Success | Less more cloning's | Less the default's |")
    for arm, values in scores.items():
        leads = (values - scores[other] for other in ("more cloning", DEFAULT))
        print(f"| {arm} |", " | ".join(map(interval, [values, *leads])), "|")
    best_level = max(LEVELS, key=lambda level: scores[level].mean())
    control = estimate(scores["positive control"] - scores["more cloning"])
    return replace(Outcome.paired(scores, DEFAULT, best_level), control=control)
