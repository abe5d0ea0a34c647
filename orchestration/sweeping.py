"""Try each combination of some settings, for `Project.sweep`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from headwater.assets.graph import graph_for, graph_of, require_known
from headwater.assets.steps.sweep import Trial, TrialPolicy, TrialRewardModel
from headwater.errors import InputError
from headwater.orchestration.running import run_assets
from headwater.progress import log
from headwater.settings.loading import format_overrides, load_settings, private_part
from headwater.settings.schema import Settings
from headwater.steps.contract import Context
from headwater.steps.runner import run_step

Json = dict[str, Any]

_MAX_TRIALS = 200
_TRIAL_STEPS = {"reward_model": TrialRewardModel, "policy": TrialPolicy}
_VARIABLE = re.compile(r"(policy|reward_model)\..+|sources\..+\.weight")


def sweep(
    context: Context, vary: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any]
) -> Json:
    """Run every trial, and return their metrics with the best values for each model."""
    _require_variable(vary)
    planned, trials, prepared = (
        list(_plan_trials(context, vary, overrides)),
        list[Json](),
        set[str](),
    )
    with context.workspace.locked():
        for number, (model, values, settings) in enumerate(planned, start=1):
            log.info(f"Trial {number} of {len(planned)}: {', '.join(format_overrides(values))}")
            trained = _TRIAL_STEPS[model](settings)
            if missing := sorted(set(trained.inputs) - prepared):
                run_assets(context, missing, overrides)
                prepared.update(missing)
            graph = {**graph_for(settings), trained.name: trained}
            for step in (trained, Trial(trained, values)):
                outcome = run_step(step, graph, replace(context, settings=settings))
                if error := outcome.error:
                    raise error
            run = {"metrics": outcome.build.metrics, "mlflow_run_id": outcome.build.mlflow_run_id}
            trials.append({"model": model, "values": values} | run)
    best: dict[str, Json] = {}
    for trial in sorted(trials, key=lambda t: (-t["metrics"]["accuracy"], -t["metrics"]["auc"])):
        best.setdefault(trial["model"], trial["values"])
    return {"trials": trials, "best": best}


def _plan_trials(
    context: Context, vary: Mapping[str, Sequence[Any]], overrides: Mapping[str, Any]
) -> Iterator[tuple[str, Json, Settings]]:
    """Yield each trial's model, values and settings. A model varies only what applies to it."""
    graph = graph_of(context)
    for model in _TRIAL_STEPS:
        tables = (f"{model}.", "sources.") if model in graph else (f"{model}.",)
        names = [name for name in vary if name.startswith(tables)]
        if names and model == "policy" and context.settings.policy.trainer:
            raise InputError("A sweep tunes Headwater's own training, and policy.trainer is set.")
        for combination in product(*(vary[name] for name in names)) if names else ():
            values = dict(zip(names, combination, strict=True))
            settings = load_settings(context.workspace.folder, {**overrides, **values})
            yield require_known(graph_for(settings), model), values, settings


def _require_variable(vary: Mapping[str, Sequence[Any]]) -> None:
    if not vary or not all(isinstance(v, list | tuple) and v for v in vary.values()):
        raise InputError("Give each setting some values, as in --vary policy.epochs=1,2.")
    for name in vary:
        if not _VARIABLE.fullmatch(name) or private_part(name):
            raise InputError(
                f"{name} cannot be varied. A sweep takes a source's weight, or a setting under"
                " [policy] or [reward_model] that is not private."
            )
    if (count := prod(map(len, vary.values()))) > _MAX_TRIALS:
        raise InputError(f"That makes {count:,} trials, and the limit is {_MAX_TRIALS}. Vary less.")
