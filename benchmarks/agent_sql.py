"""Clone a pretrained model in the SQL environment, and then train it on preferences.

    python benchmarks/agent_sql.py [MODEL]

It has the example's settings and episodes, and uses a GPU where there is one.
"""

import random
import sys
import tomllib
from pathlib import Path

from experiments.agent_policy import success_rate
from trials import grid, show

from headwater.methods.agent_policy.settings import AgentPolicySettings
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


def trial(model, seed):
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
    results = grid(trial, sys.argv[1:] or [None], range(3))
    show(results, ["pretrained", "cloned", "preferences", "gain"])
