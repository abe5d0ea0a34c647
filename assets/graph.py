"""The graph. A new asset is a step in `steps/` and a line here, after its inputs."""

from headwater.assets.steps.evaluation import Evaluation
from headwater.assets.steps.filtered import Filtered
from headwater.assets.steps.minimized import Minimized
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.raw import Raw
from headwater.assets.steps.relabelled import Relabelled
from headwater.assets.steps.release import ReleaseModels
from headwater.assets.steps.reward_model import RewardModel
from headwater.assets.steps.unlearned import Unlearned
from headwater.steps.contract import Graph

GRAPH: Graph = {
    step.name: step
    for step in [
        Raw(),
        Filtered(),
        Minimized(),
        Unlearned(),
        Relabelled(),
        RewardModel(),
        Policy(),
        Evaluation(),
        ReleaseModels(),
    ]
}
