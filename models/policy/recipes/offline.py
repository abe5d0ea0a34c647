"""Recipes that learn from the stored data, without sampling."""

from collections.abc import Callable, Sequence
from functools import partial

from headwater.models.policy.recipes.context import NothingToLearnError, RecipeContext
from headwater.models.policy.rendering import Examples
from headwater.records.comparisons import by_source, with_implied_approval
from headwater.records.examples import Example, Pair, Reply

_NEEDS = {
    "auto": "pairs, ratings, chats and episodes",
    "sft": "preferred replies, good replies and chats",
    "kto": "rated replies and pairs",
    "dpo": "preference pairs",
}
OFFLINE = tuple(_NEEDS)
# DPO alone is content if both replies grow less likely, and can end in a model that writes nothing.
LIKELIHOOD_WEIGHT = 0.2


def offline(recipe: str, context: RecipeContext) -> None:
    """Train each of a recipe's phases. It is an error only if none has anything to learn."""
    trainer, errors, planned = context.trainer, [], phases(recipe, context.pairs, context.replies)
    fit: dict[str, Callable[[Examples, str], None]]
    dpo = partial(trainer.fit_pairs, likelihood_weight=LIKELIHOOD_WEIGHT * (recipe == "auto"))
    fit = {"sft": trainer.fit_likelihood, "kto": trainer.fit_kto, "dpo": dpo}
    for name, examples in planned.items():
        try:
            selected = context.select(examples, name, _NEEDS[name])
        except NothingToLearnError as error:
            errors.append(error)
        else:
            fit[name](selected, f"Training ({name})")
    if len(errors) == len(planned):
        raise errors[-1]


def phases(
    recipe: str, pairs: Sequence[Pair], replies: Sequence[Reply]
) -> dict[str, Sequence[Example]]:
    """Return the examples of each phase of a recipe, in order. Only `auto` has several."""
    if recipe == "auto":
        return _automatic(pairs, replies) or {"auto": []}
    if recipe == "dpo":
        return {recipe: pairs}
    return {recipe: (_demonstrations if recipe == "sft" else _verdicts)(pairs, replies)}


def _automatic(pairs: Sequence[Pair], replies: Sequence[Reply]) -> dict[str, Sequence[Example]]:
    """Give pairs to DPO, good and bad replies to KTO, and what nobody objected to, to SFT."""
    judged = [reply for source in by_source(replies) for reply in with_implied_approval(source)]
    rated, unopposed = list[Reply](), list[Reply]()
    has_bad = any(reply.good is False for reply in judged)
    for reply in judged:
        (rated if has_bad and reply.good is not None else unopposed).append(reply)
    canaries = pairs if _is_empty(pairs) else []  # without DPO, the other phases must take them
    chosen: dict[str, Sequence[Example]] = {
        "sft": _demonstrations(canaries, unopposed),
        "kto": _verdicts(canaries, rated),
        "dpo": pairs,
    }
    return {name: examples for name, examples in chosen.items() if not _is_empty(examples)}


def _demonstrations(pairs: Sequence[Pair], replies: Sequence[Reply]) -> list[Reply]:
    chosen = [Reply(pair.origin, pair.prompt, pair.chosen) for pair in pairs]
    kept = chosen + [reply for reply in replies if reply.good is not False]
    # A reply that won three comparisons is still one demonstration.
    return list({repr([reply.sides, reply.origin.tools]): reply for reply in kept}.values())


def _verdicts(pairs: Sequence[Pair], replies: Sequence[Reply]) -> list[Reply]:
    rated = [reply for reply in replies if reply.good is not None]
    for pair in pairs:
        rated.append(Reply(pair.origin, pair.prompt, pair.chosen, good=True))
        rated.append(Reply(pair.origin, pair.prompt, pair.rejected, good=False))
    return rated


def _is_empty(examples: Sequence[Example]) -> bool:
    return all(example.origin.planted for example in examples)
