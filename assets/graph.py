"""The graph. A new asset is a step in `steps/` and a line here, after its inputs."""

from headwater.assets.steps.allocation import Allocate
from headwater.assets.steps.data_map import DrawMap
from headwater.assets.steps.evaluation import Evaluation
from headwater.assets.steps.filtered import Filtered
from headwater.assets.steps.learning import Learner
from headwater.assets.steps.minimized import Minimized
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.preference_features import FindFeatures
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
    **{
        name: f"Add the table [{name}] to the settings."
        for name in ("preference_features", "recipe_comparison", "allocation", "data_map")
    },
}


def graph_for(settings: Settings) -> Graph:
    learners: list[Learner] = (
        [RewardModel(settings)] if settings.reward_model.kind != "none" else []
    )
    learners.append(Policy(settings))
    steps: list[Step] = [Raw(), Filtered(), Minimized(), Unlearned()]
    if settings.preference_features:
        steps.append(FindFeatures(settings.preference_features))
    steps += [Relabelled(settings), *learners, Evaluation(learners)]
    steps.append(ReleaseModels([learner.name for learner in learners]))
    if settings.recipe_comparison:
        steps.append(CompareRecipes(settings, settings.recipe_comparison))
    if settings.allocation:
        steps.append(Allocate(settings.allocation))
    if settings.data_map:
        steps.append(DrawMap(settings.data_map))
    return {step.name: step for step in steps}
