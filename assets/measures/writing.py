"""Have the candidate, the champion and the base model answer the same prompts, and score them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from headwater.assets.inputs.checkpoints import policy_of
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.assets.training.rewards import reward_of
from headwater.checks.evidence import writing_condition
from headwater.ledger.entries import Build
from headwater.models.policy.ability import right_answers
from headwater.models.policy.causal_model import CausalModel, Sample
from headwater.models.policy.recipes.rewarded import one_per_prompt
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.writing import answerable, answers, divergence, writing_metrics
from headwater.models.reinforcement.rewards import Unscored
from headwater.progress import log
from headwater.records.examples import Example, Origin, Reply, as_reply
from headwater.records.schema import PLACEHOLDER, exchange, prompt_text, reply_text
from headwater.stats.intervals import mean, means_and_differences, rate_change
from headwater.steps.contract import Context

_LABELS = {"base": "base model", "best": "best model"}  # in progress messages
_FEWEST_MORE, _MOST_PROMPTS = 40, 640  # for a gate that needs more evidence


@dataclass(frozen=True)
class Writing:
    metrics: dict[str, float]
    examples: Sequence[Example] = ()
    replies: Mapping[str, Sequence[str]] = field(default_factory=dict)  # minimized, by model


def measure_writing(
    context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
) -> Writing:
    """Have the policies answer the user's own prompts, and then those of the first examples.

    Their number doubles for as long as it is too small for the gate to decide.
    """
    settings, policies = context.settings.evaluation, policies_with_base(context, builds)
    max_length = builds["candidate"].fingerprint.parameters.get("max_length")
    own = [Reply(Origin(id="own"), exchange(prompt), []) for prompt in settings.own_prompts]
    readers, count = [*policies.values()], len(own) + settings.prompts
    writing = Writing({"writing.prompts": 0.0})
    while True:
        asked = answerable(readers, [*own, *examples], settings.max_new_tokens, max_length, count)
        if len(asked) == len(writing.examples):
            return writing
        writing = _answer(context, policies, asked, max_length)
        if writing_condition(writing.metrics, context.settings.gate).result != "inconclusive":
            return writing
        count = max(count, min(max(2 * count, _FEWEST_MORE), _MOST_PROMPTS))


def measure_ability(context: Context, candidate: Build) -> dict[str, float]:
    policy = policy_of(context, candidate)
    before = right_answers(policy.base())
    after = right_answers(policy)
    rates = {"ability": float(after.mean()), "base.ability": float(before.mean())}
    return rates | rate_change(after, before).named("ability_change")


def measure_rewards(
    context: Context, builds: Mapping[str, Build], held_out: Sequence[Example]
) -> tuple[dict[str, float], list[Example]]:
    """Score each policy's greedy replies. An unscorable reply gets the lowest score of any."""
    settings, reward = context.settings.policy, reward_of(context)
    policies, sampling = policies_with_base(context, builds), Sampling(settings.max_new_tokens)
    candidate, max_length = policies["candidate"], settings.max_length
    examples = one_per_prompt(
        held_out, reward, candidate.renderer(max_length), sampling.max_tokens
    )[0]
    limit = context.settings.evaluation.max_pairs or len(examples)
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


def policies_with_base(context: Context, builds: Mapping[str, Build]) -> dict[str, CausalModel]:
    policies = {name: policy_of(context, build) for name, build in builds.items()}
    return policies | {"base": policies["candidate"].base()}


def minimized_texts(
    minimize: ReplyMinimizer, examples: Sequence[Example], samples: Sequence[Sample]
) -> list[str]:
    replies = minimize(list(map(as_reply, examples, (sample.message for sample in samples))))
    return [reply_text(reply.reply) if reply else "(withheld)" for reply in replies]


def _answer(
    context: Context,
    policies: Mapping[str, CausalModel],
    examples: Sequence[Example],
    max_length: int | None,
) -> Writing:
    minimize, sampling = (
        ReplyMinimizer(context),
        Sampling(context.settings.evaluation.max_new_tokens),
    )
    metrics, measured, replies = {"writing.prompts": float(len(examples))}, {}, {}
    for name, policy in policies.items():
        samples = answers(policy, examples, sampling, max_length, _LABELS.get(name, name))
        texts = [sample.text for sample in samples]
        measured[name] = writing_metrics(samples) | {
            "leaks": np.array(minimize.leaks(examples, texts), float),
            "placeholders": np.array(list(map(_invents_placeholder, examples, texts)), float),
        }
        if name != "base":  # it varies little, so half of the answers suffice
            measured[name]["divergence"] = divergence(policy, samples[::2])
        policy.unload()
        replies[name] = minimized_texts(minimize, examples, samples)
        prefix = "writing." if name == "candidate" else f"writing.{name}."
        metrics |= {prefix + key: float(values.mean()) for key, values in measured[name].items()}
    candidate, base = measured["candidate"], measured["base"]
    for key, values in candidate.items():
        is_rate = key in ("stop_rate", "empty", "leaks", "placeholders")
        change = rate_change(values, base[key]) if is_rate else mean(values - base.get(key, 0.0))
        metrics |= change.named(f"writing.{key}_change")
    growth = (candidate["length"] - base["length"]) / base["length"].mean()
    return Writing(metrics | mean(growth).named("writing.length_growth"), examples, replies)


def _invents_placeholder(example: Example, text: str) -> bool:
    prompt = prompt_text(example.prompt)
    return any(match[0] not in prompt for match in PLACEHOLDER.finditer(text))
