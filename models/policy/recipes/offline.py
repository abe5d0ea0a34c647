"""Recipes that learn from the stored data, without sampling."""

from headwater.models.policy.recipes.context import RecipeContext
from headwater.records.examples import Reply


def sft(context: RecipeContext) -> None:
    chosen = [Reply(pair.origin, pair.prompt, pair.chosen) for pair in context.pairs]
    replies = chosen + [reply for reply in context.replies if reply.good is not False]
    # A reply that won three comparisons is still one demonstration.
    distinct = list({repr([reply.sides, reply.origin.tools]): reply for reply in replies}.values())
    examples = context.select(distinct, "sft", "preferred replies, good replies and chats")
    context.trainer.fit_likelihood(examples, "Training (sft)")


def dpo(context: RecipeContext) -> None:
    examples = context.select(context.pairs, "dpo", "preference pairs")
    context.trainer.fit_pairs(examples, "Training (dpo)")


def kto(context: RecipeContext) -> None:
    replies = [reply for reply in context.replies if reply.good is not None]
    for pair in context.pairs:
        replies.append(Reply(pair.origin, pair.prompt, pair.chosen, good=True))
        replies.append(Reply(pair.origin, pair.prompt, pair.rejected, good=False))
    examples = context.select(replies, "kto", "rated replies and pairs")
    context.trainer.fit_kto(examples, "Training (kto)")
