"""Have the candidate, the champion and the base model answer the same prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headwater.assets.inputs.checkpoints import policy_of
from headwater.assets.training.splits import ReplyMinimizer
from headwater.ledger.entries import Build
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.writing import answerable, answers, divergence, measures
from headwater.records.examples import Example, Origin, Reply, as_reply
from headwater.records.schema import Message, question_text, reply_text
from headwater.stats.intervals import mean
from headwater.steps.contract import Context


@dataclass(frozen=True)
class Writing:
    metrics: dict[str, float]
    exchanges: list[dict[str, Any]]  # each prompt, with every model's reply after minimizing
    quoted: Sequence[Example]


def judge_writing(
    context: Context, builds: Mapping[str, Build], held_out: Sequence[Example]
) -> Writing:
    settings, minimize = context.settings.evaluation, ReplyMinimizer(context)
    policies = {name: policy_of(context, build) for name, build in builds.items()}
    policies["base"] = policies["candidate"].base()
    how, limit = (
        Sampling(settings.max_new_tokens),
        builds["candidate"].fingerprint.parameters["max_length"],
    )
    own = [
        Reply(Origin(id="own"), [Message(role="user", content=p)], []) for p in settings.own_prompts
    ]
    lessons = answerable(
        [*policies.values()], [*own, *held_out], how.max_tokens, limit, len(own) + settings.prompts
    )
    if not lessons:
        return Writing({"writing.prompts": 0.0}, [], [])
    found, shown = {}, {}
    for name, policy in policies.items():
        samples = answers(policy, lessons, how, limit, "base model" if name == "base" else name)
        texts = [sample.text for sample in samples]
        replies = list(map(as_reply, lessons, texts))
        found[name] = measures(samples) | {"leaks": np.array(minimize.leaks(lessons, texts), float)}
        if name != "base":
            found[name]["divergence"] = divergence(policy, samples)
        policy.unload()
        shown[name] = [reply_text(r.reply) if r else "(withheld)" for r in minimize(replies)]
    metrics = {"writing.prompts": float(len(lessons))}
    for name, values in found.items():
        prefix = "writing." if name == "candidate" else f"writing.{name}."
        metrics |= {prefix + measure: float(own.mean()) for measure, own in values.items()}
    for measure, values_ in found["candidate"].items():
        metrics |= mean(values_ - found["base"].get(measure, 0.0)).named(
            f"writing.{measure}_change"
        )
    exchanges = [
        {
            "prompt": question_text(lesson.prompt),
            "replies": {name: shown[name][at] for name in shown},
        }
        for at, lesson in enumerate(lessons)
    ]
    return Writing(metrics, exchanges, lessons)
