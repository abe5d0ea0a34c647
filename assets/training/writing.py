"""Have the candidate, the champion and the base model answer the same prompts, and score them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headwater.assets.inputs.checkpoints import policy_of
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.assets.training.rewards import reward_of
from headwater.ledger.entries import Build
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recipes.rewarded import one_per_prompt
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.writing import answerable, answers, divergence, writing_metrics
from headwater.models.reinforcement.rewards import Unscored
from headwater.progress import log
from headwater.records.examples import Example, Origin, Reply, as_reply
from headwater.records.schema import Message, question_text, reply_text
from headwater.stats.intervals import mean, means_and_differences
from headwater.steps.contract import Context

_LABELS = {"base": "base model"}  # in progress messages


def measure_writing(
    context: Context, builds: Mapping[str, Build], held_out: Sequence[Example]
) -> tuple[dict[str, float], list[dict[str, Any]], list[Example]]:
    """Return metrics, each prompt with every model's minimized reply, and the examples used."""
    settings, minimize = context.settings.evaluation, ReplyMinimizer(context)
    policies, sampling = _policies(context, builds), Sampling(settings.max_new_tokens)
    max_length = builds["candidate"].fingerprint.parameters["max_length"]
    custom = [Message(role="user", content=prompt) for prompt in settings.own_prompts]
    prompts = [*(Reply(Origin(id="own"), [message], []) for message in custom), *held_out]
    limit = len(custom) + settings.prompts
    examples = answerable([*policies.values()], prompts, sampling.max_tokens, max_length, limit)
    metrics = {"writing.prompts": float(len(examples))}
    if not examples:
        return metrics, [], []
    measured, shown = {}, {}
    for name, policy in policies.items():
        samples = answers(policy, examples, sampling, max_length, _LABELS.get(name, name))
        texts = [sample.text for sample in samples]
        measured[name] = writing_metrics(samples)
        measured[name]["leaks"] = np.array(minimize.leaks(examples, texts), float)
        if name != "base":
            measured[name]["divergence"] = divergence(policy, samples)
        policy.unload()
        replies = minimize(list(map(as_reply, examples, (sample.message for sample in samples))))
        shown[name] = [reply_text(reply.reply) if reply else "(withheld)" for reply in replies]
        prefix = "writing." if name == "candidate" else f"writing.{name}."
        metrics |= {prefix + key: float(values.mean()) for key, values in measured[name].items()}
    for key, values in measured["candidate"].items():
        metrics |= mean(values - measured["base"].get(key, 0.0)).named(f"writing.{key}_change")
    exchanges = [
        {"prompt": question_text(e.prompt), "replies": {name: shown[name][i] for name in shown}}
        for i, e in enumerate(examples)
    ]
    return metrics, exchanges, examples


def measure_rewards(
    context: Context, builds: Mapping[str, Build], held_out: Sequence[Example]
) -> tuple[dict[str, float], list[Example]]:
    """Score each policy's greedy replies. An unscorable reply gets the lowest score of any."""
    settings, reward = context.settings.policy, reward_of(context)
    policies, sampling = _policies(context, builds), Sampling(settings.max_new_tokens)
    candidate, max_length = policies["candidate"], settings.max_length
    examples = one_per_prompt(
        held_out, reward, candidate.renderer(max_length), sampling.max_tokens
    )[0]
    limit = candidate.cap(context.settings.evaluation.max_pairs) or len(examples)
    examples = answerable([*policies.values()], examples, sampling.max_tokens, max_length, limit)
    table = []  # [policies, examples]
    for name, policy in policies.items() if examples else ():
        samples = answers(policy, examples, sampling, max_length, _LABELS.get(name, name))
        scores = reward.score(examples, [sample.text for sample in samples])
        if fault := next((score for score in scores if isinstance(score, Unscored)), None):
            log.warning(f"evaluation: {fault.reason}, on a reply of the {name}.")
        table.append([np.nan if isinstance(score, Unscored) else score for score in scores])
        policy.unload()
    if np.isnan(table).all():
        return {"reward.items": 0.0}, []
    earned = dict(zip(policies, np.nan_to_num(table, nan=np.nanmin(table)), strict=True))
    return means_and_differences("reward", earned), examples


def _policies(context: Context, builds: Mapping[str, Build]) -> dict[str, CausalModel]:
    policies = {name: policy_of(context, build) for name, build in builds.items()}
    return policies | {"base": policies["candidate"].base()}
