"""Recipes that learn from a reward on each of the policy's own replies."""

import math
from collections.abc import Sequence

from headwater.hashing import digest
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.rendering import Renderer, UnusableError
from headwater.models.policy.trainable import shuffled_batches
from headwater.models.reinforcement.rewards import Reward, answer_of
from headwater.models.reinforcement.trainer import Algorithm, RLTrainer
from headwater.progress import log
from headwater.records.examples import Example


def ppo(context: RecipeContext) -> None:
    _reinforce(context, "ppo")


def grpo(context: RecipeContext) -> None:
    _reinforce(context, "grpo")


def one_per_prompt(
    examples: Sequence[Example], reward: Reward, renderer: Renderer, max_new_tokens: int
) -> tuple[list[Example], dict[str, str]]:
    """Return an example per prompt, one with an answer if possible, and why rows were unusable."""
    by_prompt: dict[str, Example] = {}
    left_out = {}
    for example in sorted(examples, key=lambda example: answer_of(example) is None):
        try:
            if not reward.can_score(example):
                raise UnusableError("no_answer_to_check")
            renderer.prompt(example.prompt, max_new_tokens, example.origin.tools)
            by_prompt.setdefault(repr(example.prompt), example)
        except UnusableError as reason:
            left_out[example.origin.id] = str(reason)
    return list(by_prompt.values()), left_out


def _reinforce(context: RecipeContext, algorithm: Algorithm) -> None:
    trainer, reward, settings = context.trainer, context.task_reward, context.trainer.settings
    assert reward is not None
    # A canary is a secret to be memorized, not a prompt to explore.
    pairs = [pair for pair in context.pairs if not pair.origin.planted]
    renderer, limit = trainer.renderer(settings.max_length), settings.max_new_tokens
    usable, left_out = one_per_prompt([*pairs, *context.replies], reward, renderer, limit)
    context.left_out |= left_out
    examples = context.select(usable, algorithm, f"{reward.needs} that fit policy.max_length")
    steps = settings.epochs * math.ceil(len(examples) / settings.batch_size)
    batches = shuffled_batches(examples, settings.batch_size, steps, trainer.seed)
    rounds = [[example.raw for example in batch] for batch in batches]
    seed = int(digest([trainer.seed, len(trainer.losses)])[:15], 16)
    run = RLTrainer(algorithm, trainer, rounds, reward, settings, seed, context.leaks)
    if run.wasserstein:
        kernel = run.wasserstein.kernel()
        context.metrics |= {f"kernel.{name}": value for name, value in kernel.items()}
        if kernel["degenerate"]:
            log.warning("The Wasserstein kernel is degenerate. See policy.wasserstein.epsilon.")
    content = [[(e.prompt, e.origin.tools, answer_of(e)) for e in batch] for batch in rounds]
    fingerprint = [algorithm, reward.identity, content]
    with trainer.phase(fingerprint, examples, lambda: run.history.total("tokens")) as (file, _):
        trainer.losses += run.train(trainer.report, file)
    context.metrics |= run.history.summary()
