"""Build the graph that a project's settings ask for: the main line, and any optional methods."""

import difflib
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.base.comparison import ModelComparison
from headwater.assets.base.memory_test import MemoryTest
from headwater.assets.base.model import FeedbackModel, ModelStep
from headwater.assets.steps.command_policy import CommandPolicy
from headwater.assets.steps.deployment import Deployment
from headwater.assets.steps.evaluation import Evaluation
from headwater.assets.steps.filtered import Filtered
from headwater.assets.steps.forgetting import Forgetting
from headwater.assets.steps.imported_policy import ImportedPolicy, awaits_import
from headwater.assets.steps.minimized import Minimized
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.preference_features import PreferenceFeatures
from headwater.assets.steps.raw import Raw
from headwater.assets.steps.relabelled import Relabelled
from headwater.assets.steps.release import ReleaseStep
from headwater.assets.steps.reward_model import RewardModel
from headwater.assets.steps.suites import Suites
from headwater.assets.steps.unlearned import Unlearned
from headwater.assets.steps.unlearned_policy import UnlearnedPolicy
from headwater.assets.steps.worst_case import WorstCase
from headwater.audit.outside_models import imported_policy
from headwater.errors import InputError
from headwater.settings.gate import Threshold
from headwater.settings.loading import table_of
from headwater.settings.methods import installed_methods, load_method
from headwater.settings.schema import Settings
from headwater.steps.contract import Context, Graph, Step

_HOW_TO_SWITCH_ON = {
    "reward_model": 'It needs a source, and a reward_model.kind such as "embedding".',
    "policy": 'It needs a source, and a policy.recipe such as "auto".',
    "suites": "Add a table such as [suites.support], with the path of your test cases.",
}


def graph_of(context: Context, without: Collection[str] = ()) -> Graph:
    """Return a project's graph: that of its settings, with any policy that was imported.

    A tainted import is left out, so that the other models are still retrained and released.
    """
    without = [*without, "policy"] if awaits_import(context) else without
    imported = imported_policy(context.workspace)
    return graph_for(context.settings, ImportedPolicy(imported) if imported else None, without)


def graph_for(
    settings: Settings, policy: Policy | None = None, without: Collection[str] = ()
) -> Graph:
    """Return the steps by name, each after its inputs.

    `policy` replaces the step that trains the policy. `without` names models to omit, along with
    the studies of them.
    """
    optional = _optional_steps(settings, policy)
    omitted = set(without)
    while reached := {s.name for s in optional if not omitted.isdisjoint(s.inputs)} - omitted:
        omitted |= reached
    optional = [step for step in optional if step.name not in omitted]
    trained = [step for step in optional if isinstance(step, FeedbackModel)]
    auxiliary = [step for step in optional if isinstance(step, AuxiliaryModel)]
    comparisons = [step.name for step in optional if isinstance(step, ModelComparison)]
    suites = [step for step in optional if isinstance(step, Suites)]
    evaluation = Evaluation(trained, auxiliary, comparisons, bool(suites))

    steps: list[Step] = [Raw(), Filtered(), Minimized(), Unlearned()]
    if settings.preference_features:
        steps.append(PreferenceFeatures(settings.preference_features))
    steps += [Relabelled(settings), *trained, *suites, evaluation, *optional]
    graph = _sorted({step.name: step for step in steps})

    models: list[ModelStep] = [*trained, *auxiliary]
    required = [
        limit
        for limit in settings.gate.thresholds
        if omitted.isdisjoint([limit.asset, limit.metric.partition(".")[0]])
    ]
    thresholds = {
        model.name: [limit for limit in required if _subject(limit, graph) in (None, model.name)]
        for model in models
    }
    tests = [s.name for s in graph.values() if isinstance(s, MemoryTest) and s.model == "policy"]
    last: list[Step] = [ReleaseStep(evaluation, models, thresholds, tests)]
    if settings.deployment:
        last.append(Deployment(settings.deployment))
    return graph | {step.name: step for step in last}


def _optional_steps(settings: Settings, policy: Policy | None) -> list[Step]:
    """List the models and the studies that the settings switch on."""
    methods = [load_method(name)(table) for name, table in settings.methods.items()]
    steps: list[Step] = []
    # An auxiliary model may need no feedback at all.
    if settings.sources or not any(isinstance(step, AuxiliaryModel) for step in methods):
        if settings.reward_model.kind != "none":
            steps.append(RewardModel(settings))
        if settings.policy.recipe != ["none"]:
            command = settings.policy.trainer
            steps.append(policy or (CommandPolicy(command) if command else Policy(settings)))
    if settings.suites:
        steps.append(Suites())
    steps += methods
    if settings.unlearned_policy:
        steps.append(UnlearnedPolicy(settings.unlearned_policy))
    if settings.forgetting:
        steps.append(Forgetting(settings, settings.forgetting))
    if settings.worst_case:
        steps.append(WorstCase(settings, settings.worst_case))
    return steps


def require_known(graph: Graph, asset: str, prefix: str = "") -> str:
    """Return an asset's name if it is in the graph. Otherwise say how to switch it on."""
    if asset in graph:
        return asset
    field, remedy = Settings.model_fields.get(asset), _HOW_TO_SWITCH_ON.get(asset)
    if asset in installed_methods() or (field and field.default is None and table_of(field)):
        remedy = f"Add the table [{asset}] to the settings."
    if remedy:
        raise InputError(f"{prefix}{asset} is switched off. {remedy}")
    hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(asset, graph, 1))
    raise InputError(f"{prefix}There is no asset {asset}.{hint} The assets are {', '.join(graph)}.")


def _sorted(steps: Graph) -> dict[str, Step]:
    """Sort the steps topologically, keeping the listed order for ties."""
    sorter = TopologicalSorter[str]()
    for step in steps.values():
        prefix = f"{step.name} needs another asset: "
        sorter.add(step.name, *(require_known(steps, name, prefix) for name in step.inputs))
    try:
        sorter.prepare()
    except CycleError as cycle:
        raise InputError(f"These assets need each other: {', '.join(cycle.args[1])}.") from None
    ordered, ready = dict[str, Step](), set[str]()
    while ready := ready.union(sorter.get_ready()) - ordered.keys():
        name = next(name for name in steps if name in ready)
        ordered[name] = steps[name]
        sorter.done(name)
    return ordered


def _subject(threshold: Threshold, graph: Graph) -> str | None:
    """Return the model that a threshold is about, or None if it applies to every model."""
    step = graph[require_known(graph, threshold.asset, "Bad setting gate.require: ")]
    names = (step.name, step.judges, threshold.metric.partition(".")[0])
    return next((name for name in names if isinstance(graph.get(name or ""), ModelStep)), None)
