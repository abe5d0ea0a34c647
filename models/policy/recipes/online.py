"""Sample, rank with the reward model, and train on the best against the worst.

After Swamy et al., "All Roads Lead to Likelihood". docs/recipes.md lists the departures.
"""

from statistics import fmean

from headwater.models.policy.recipes.context import Draft, RecipeContext
from headwater.records.examples import Example


def online_dpo(course: RecipeContext) -> None:
    settings = course.trainer.settings
    _rounds(course, "online_dpo", settings.rounds or 1, settings.samples)


def iterative_dpo(course: RecipeContext) -> None:
    _rounds(course, "iterative_dpo", course.trainer.settings.rounds or 2, samples=2)


def _rounds(course: RecipeContext, recipe: str, rounds: int, samples: int) -> None:
    everything: list[Example] = [*course.replies, *course.pairs]
    distinct = list({repr(lesson.prompt): lesson for lesson in everything}.values())
    lessons = [example.lesson for example in course.take(distinct, recipe, "prompts")]
    for number in range(1, rounds + 1):
        drafts = course.write(lessons, [lesson.prompt for lesson in lessons], samples)
        rewards = list(course.reward([draft.reply for own in drafts for draft in own]))
        course.trainer.note({"reward": fmean(rewards or [0.0])})
        remaining, pairs = iter(rewards), list[tuple[Draft, Draft]]()
        for own in drafts:
            scores = [next(remaining) for _ in own]
            if own and max(scores) > min(scores):
                pairs.append((own[scores.index(max(scores))], own[scores.index(min(scores))]))
        course.fit(pairs, f"Training ({recipe}, round {number} of {rounds})")
