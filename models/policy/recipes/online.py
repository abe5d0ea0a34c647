"""Sample, rank with the reward model, and train on the best against the worst.

After Swamy et al., "All Roads Lead to Likelihood". README.md lists the departures.
"""

from statistics import fmean

from headwater.models.policy.recipes.context import Draft, RecipeContext
from headwater.records.examples import Example


def online_dpo(context: RecipeContext) -> None:
    settings = context.trainer.settings
    _rounds(context, "online_dpo", settings.rounds or 1, settings.samples)


def iterative_dpo(context: RecipeContext) -> None:
    _rounds(context, "iterative_dpo", context.trainer.settings.rounds or 2, samples=2)


def _rounds(context: RecipeContext, recipe: str, rounds: int, samples: int) -> None:
    everything: list[Example] = [*context.replies, *context.pairs]
    distinct = list({repr(example.prompt): example for example in everything}.values())
    examples = [example.raw for example in context.select(distinct, recipe, "prompts")]
    for number in range(1, rounds + 1):
        groups = context.sample(examples, [example.prompt for example in examples], samples)
        rewards = list(context.reward([draft.reply for drafts in groups for draft in drafts]))
        context.trainer.report({"reward": fmean(rewards or [0.0])})
        remaining, pairs = iter(rewards), list[tuple[Draft, Draft]]()
        for drafts in groups:
            scores = [next(remaining) for _ in drafts]
            if drafts and max(scores) > min(scores):
                pairs.append((drafts[scores.index(max(scores))], drafts[scores.index(min(scores))]))
        context.fit(pairs, f"Training ({recipe}, round {number} of {rounds})")
