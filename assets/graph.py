"""The graph. A new asset is a step in `steps/` and a line here."""

import difflib
from collections.abc import Callable, Container
from typing import Any

from headwater.assets.steps.agent_policy import TrainAgent
from headwater.assets.steps.allocation import Allocate
from headwater.assets.steps.color_naming import NameColors
from headwater.assets.steps.concept_structure import CompareConcepts
from headwater.assets.steps.control_policy import TrainController
from headwater.assets.steps.data_map import DrawMap
from headwater.assets.steps.elicitation import LearnUtility
from headwater.assets.steps.evaluation import Evaluation
from headwater.assets.steps.fair_reward import FitFairly
from headwater.assets.steps.federated_reward import Federate
from headwater.assets.steps.filtered import Filtered
from headwater.assets.steps.forgetting import Examine
from headwater.assets.steps.incoherence import SplitError
from headwater.assets.steps.leaderboard import Place
from headwater.assets.steps.learning import Learner, Model
from headwater.assets.steps.minimized import Minimized
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.preference_features import FindFeatures
from headwater.assets.steps.raw import Raw
from headwater.assets.steps.recipe_comparison import CompareRecipes
from headwater.assets.steps.relabelled import Relabelled
from headwater.assets.steps.release import ReleaseModels
from headwater.assets.steps.reward_model import RewardModel
from headwater.assets.steps.self_report import Interrogate
from headwater.assets.steps.specialist import Specialist
from headwater.assets.steps.unlearned import Unlearned
from headwater.assets.steps.unlearned_policy import UnlearnPolicy
from headwater.assets.steps.worst_case import Elicit
from headwater.errors import InputError
from headwater.releases import MODEL_ASSETS
from headwater.settings.gate import Threshold
from headwater.settings.loading import table_of
from headwater.settings.schema import Settings
from headwater.steps.contract import Graph, Step

# The evaluations that have a section in `evaluation`'s report, by their tables' names.
_COMPARISONS: dict[str, Callable[[Any], Step]] = {
    step.name: step for step in (SplitError, Place, Interrogate, CompareConcepts, NameColors)
}
_SPECIALISTS: dict[str, Callable[[Any], Specialist[Any]]] = {
    step.name: step for step in (TrainAgent, TrainController, FitFairly, Federate, LearnUtility)
}
# What puts each optional asset in the graph.
SWITCHES = {
    "reward_model": 'It needs a source, and a reward_model.kind such as "embedding".',
    "policy": 'It needs a source, and a policy.recipe such as "dpo".',
} | {
    name: f"Add the table [{name}] to the settings."
    for name, field in Settings.model_fields.items()
    if table_of(field) and field.default is None
}


def graph_for(
    settings: Settings, policy: Policy | None = None, without: Container[str] = ()
) -> Graph:
    """`policy` stands in for the step that trains it. `without` names specialists to leave out."""
    own = {name: table for name in _SPECIALISTS if (table := getattr(settings, name))}
    specialists = [_SPECIALISTS[name](table) for name, table in own.items() if name not in without]
    learners: list[Learner] = []
    if settings.sources or not own:
        learners += [RewardModel(settings)] * (settings.reward_model.kind != "none")
        learners += [policy or Policy(settings)] * (settings.policy.recipe != ["none"])
    steps: list[Step] = [Raw(), Filtered(), Minimized(), Unlearned()]
    if settings.preference_features:
        steps.append(FindFeatures(settings.preference_features))
    tables = {name: getattr(settings, name) for name in _COMPARISONS}
    comparisons = [_COMPARISONS[name](table) for name, table in tables.items() if table]
    steps += [Relabelled(settings), *learners, *specialists, *comparisons]
    steps.append(Evaluation(learners, specialists, [step.name for step in comparisons]))
    if settings.recipe_comparison:
        steps.append(CompareRecipes(settings, settings.recipe_comparison))
    if settings.allocation:
        steps.append(Allocate(settings.allocation))
    if settings.data_map:
        steps.append(DrawMap(settings.data_map))
    if settings.unlearned_policy:
        steps.append(UnlearnPolicy(settings.unlearned_policy))
    if settings.forgetting:
        steps.append(Examine(settings, settings.forgetting))
    if settings.worst_case:
        steps.append(Elicit(settings, settings.worst_case))
    graph = _in_order({step.name: step for step in steps})
    models: list[Model] = [*learners, *specialists]
    asked = [threshold for threshold in settings.gate.thresholds if threshold.asset not in without]
    thresholds = {
        model.name: [own for own in asked if _subject(own, graph) in (None, model.name)]
        for model in models
    }
    return graph | {ReleaseModels.name: ReleaseModels(models, thresholds)}


def require_known(graph: Graph, asset: str, prefix: str = "") -> str:
    if asset in graph:
        return asset
    if asset in SWITCHES:
        raise InputError(f"{prefix}{asset} is switched off. {SWITCHES[asset]}")
    hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(asset, graph, 1))
    raise InputError(f"{prefix}There is no asset {asset}.{hint} The assets are {', '.join(graph)}.")


def _in_order(steps: Graph) -> dict[str, Step]:
    """As they are listed, but that each follows its inputs."""
    ordered: dict[str, Step] = {}

    def place(step: Step) -> None:
        for name in step.inputs:
            if name not in ordered:
                place(steps[require_known(steps, name, f"{step.name} needs another asset: ")])
        ordered[step.name] = step

    for step in steps.values():
        place(step)
    return ordered


def _subject(threshold: Threshold, graph: Graph) -> str | None:
    """The one model that a threshold is about. One on the data concerns them all."""
    step = graph[require_known(graph, threshold.asset, "Bad setting gate.require: ")]
    names = (step.name, step.judges, threshold.metric.partition(".")[0])
    return next((name for name in names if name in MODEL_ASSETS and name in graph), None)
