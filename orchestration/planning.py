"""Say what a run would do, for `Project.plan`. It builds the data stages, and trains nothing."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_of
from headwater.assets.steps.command_policy import CommandPolicy
from headwater.assets.steps.imported_policy import TAINTED, ImportedPolicy, awaits_import
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.reward_model import NOTHING_TO_LEARN, RewardModel
from headwater.assets.training.planning import describe_test, plan_policy, summary_of
from headwater.assets.training.recipes import require_expressible
from headwater.assets.training.splits import Split
from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.models.policy.recipes.offline import OFFLINE
from headwater.orchestration.running import assets_named, run_assets
from headwater.orchestration.views import describe_build
from headwater.steps.contract import Context, with_ancestors
from headwater.steps.freshness import asset_statuses, code_key
from headwater.storage.intermediates import Intermediates

Json = dict[str, Any]

_UNTIMED_SECONDS = 4.0  # for a step that has never run


def plan_run(context: Context, assets: Sequence[str], overrides: Mapping[str, Any]) -> Json:
    graph = graph_of(context)
    steps = with_ancestors(graph, assets_named(context, graph, assets))
    data = with_ancestors(graph, [step.name for step in steps if step.group == "data"])
    if data:
        run_assets(context, [step.name for step in data], overrides)
    plan: Json = {"data": {s.name: describe_build(context, context.current(s.name)) for s in data}}
    warnings, seconds = list[str](), dict[str, float]()
    for step in steps:
        step.prepare(context)
        if isinstance(step, RewardModel):
            plan[step.name] = step.plan(context)
            seconds[step.name] = plan[step.name]["seconds"]
            warnings += [] if plan[step.name]["examples"] else [NOTHING_TO_LEARN]
        elif isinstance(step, ImportedPolicy):
            plan[step.name] = {"examples": 0, "tokens": 0}
            plan["summary"] = ["The policy was imported, so a run does not train it."]
        elif isinstance(step, CommandPolicy):
            plan[step.name] = size = step.plan(context)
            given = "policy.trainer is given {examples:,} rows, of {tokens:,} tokens."
            plan["summary"] = [given.format(**size), "Its time is known only once it has run."]
        elif isinstance(step, Policy):
            stored = Intermediates(Path(), context.workspace.store, code_key(step, context))
            # Any new row changes the reward model, and with it every shard that it ranks for.
            cache = None if len(step.inputs) > 1 else step.shard_cache(context, stored)
            training = context, step.base(context), step.shards(context), cache
            try:
                require_expressible(*training)
            except InputError as error:
                warnings.append(f"The run would stop. {error}")
            plan[step.name] = policy = plan_policy(*training)
            plan["summary"] = summary_of(policy)
            warnings += _policy_warnings(context, policy)
            if "seconds" in policy:
                seconds |= {"policy": policy["seconds"], "evaluation": policy["evaluation_seconds"]}
    if plan.keys() & {"policy", "reward_model"}:
        plan["test"] = describe_test(context, Split(context, context.rows("relabelled"), "test"))
        warnings += _test_warnings(context, plan["test"])
    warnings += [TAINTED] * awaits_import(context)
    statuses, planned = asset_statuses(graph, context), list[Json]()
    for step in steps:
        status, last = statuses[step.name], context.workspace.ledger.latest(Build, step.name)
        expected = seconds.get(step.name, last.seconds if last else _UNTIMED_SECONDS)
        runs = status.state != "fresh"
        planned.append(
            {"asset": step.name, "runs": runs, "reason": status.reason, "seconds": expected * runs}
        )
    total = sum(step["seconds"] for step in planned)
    return {"steps": planned, "warnings": warnings, "seconds": total} | plan


def _policy_warnings(context: Context, plan: Json) -> Iterator[str]:
    settings = context.settings.policy
    if not plan["examples"]:
        yield "The policy has nothing to learn from. Check policy.recipe and policy.max_length."
    remedies = {
        "over_max_pairs": "Remove policy.max_pairs to use them.",
        "over_max_length": "Raise policy.max_length, or choose a model with a longer context.",
        "not_for_this_recipe": 'policy.recipe = "auto" uses every kind of feedback.',
    }
    for reason, remedy in remedies.items():
        if count := plan["left_out"].get(reason):
            yield f"The policy leaves out {count:,} rows as {reason}. {remedy}"
    if plan.get("memory_bytes", 0) > plan.get("usable_bytes", 0):
        yield "The policy may not fit in memory. Set policy.load_in_4bit or policy.max_length."
    if not set(settings.recipe) <= set(OFFLINE):
        yield "A recipe that samples is planned as if every reply reached policy.max_new_tokens."
    if context.settings.compute.ray:
        yield "The policy trains on Ray's nodes, so its time and memory were not measured here."


def _test_warnings(context: Context, test: Json) -> Iterator[str]:
    remedy = "Add feedback, or raise filter.test_share."
    if test["pairs"] < (minimum := context.settings.checks.min_test_pairs):
        yield f"The gate promotes nothing on under {minimum:,} held-out comparisons. {remedy}"
    elif test["pairs"] < test["pairs_needed"]:
        yield f"The test split is too small for a modest gain to pass the gate. {remedy}"
