"""The graph. A new asset is a step in `steps/` and a line here, after its inputs."""

from headwater.assets.steps.evaluation import Evaluation
from headwater.assets.steps.filtered import Filtered
from headwater.assets.steps.learning import Learner
from headwater.assets.steps.minimized import Minimized
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.raw import Raw
from headwater.assets.steps.recipe_comparison import CompareRecipes
from headwater.assets.steps.relabelled import Relabelled
from headwater.assets.steps.release import ReleaseModels
from headwater.assets.steps.reward_model import RewardModel
from headwater.assets.steps.unlearned import Unlearned
from headwater.settings.schema import Settings
from headwater.steps.contract import Graph, Step

# What puts each optional asset in the graph.
SWITCHES = {
    "reward_model": 'Set reward_model.kind to "embedding".',
    "recipe_comparison": "Add the table [recipe_comparison] to the settings.",
}


def graph_for(settings: Settings) -> Graph:
    learners: list[Learner] = [RewardModel()] if settings.reward_model.kind != "none" else []
    learners.append(Policy(settings))
    steps: list[Step] = [Raw(), Filtered(), Minimized(), Unlearned(), Relabelled(), *learners]
    steps += [Evaluation(learners), ReleaseModels([learner.name for learner in learners])]
    if settings.recipe_comparison:
        steps.append(CompareRecipes(settings, settings.recipe_comparison))
    return {step.name: step for step in steps}
