"""Recipes that learn from the data as it stands."""

from headwater.models.policy.recipes.context import RecipeContext
from headwater.records.examples import Reply


def sft(course: RecipeContext) -> None:
    chosen = [Reply(pair.origin, pair.prompt, pair.chosen) for pair in course.pairs]
    lessons = _distinct([*chosen, *(reply for reply in course.replies if reply.good is not False)])
    examples = course.take(lessons, "sft", "preferred replies, good replies and chats")
    course.trainer.fit_likelihood(examples, "Training (sft)")


def dpo(course: RecipeContext) -> None:
    course.trainer.fit_pairs(course.take(course.pairs, "dpo", "preference pairs"), "Training (dpo)")


def kto(course: RecipeContext) -> None:
    lessons = [reply for reply in course.replies if reply.good is not None]
    for pair in course.pairs:
        lessons += [
            Reply(pair.origin, pair.prompt, pair.chosen, good=True),
            Reply(pair.origin, pair.prompt, pair.rejected, good=False),
        ]
    examples = course.take(lessons, "kto", "rated replies and pairs")
    course.trainer.fit_verdicts(examples, "Training (kto)")


def _distinct(replies: list[Reply]) -> list[Reply]:
    """A reply that won three comparisons is still one demonstration."""
    return list({repr([reply.sides, reply.origin.tools]): reply for reply in replies}.values())
