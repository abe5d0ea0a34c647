"""Recipes that learn from a reward on each of the policy's own replies."""

from collections.abc import Sequence

from headwater.hashing import digest
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.rendering import Renderer, UnusableError
from headwater.models.policy.trainable import deal
from headwater.models.reinforcement.learner import Algorithm, Reinforcement
from headwater.models.reinforcement.rewards import Reward, answer_of
from headwater.progress import log
from headwater.records.examples import Example


def ppo(course: RecipeContext) -> None:
    _reinforce(course, "ppo")


def grpo(course: RecipeContext) -> None:
    _reinforce(course, "grpo")


def problems(
    lessons: Sequence[Example], reward: Reward, renderer: Renderer, room: int
) -> tuple[list[Example], dict[str, str]]:
    """One lesson for each prompt, with an answer if any has one. And why each other row is not."""
    found: dict[str, Example] = {}
    left_out = {}
    for lesson in sorted(lessons, key=lambda own: answer_of(own) is None):
        try:
            if not reward.suits(lesson):
                raise UnusableError("no_answer_to_check")
            renderer.prompt(lesson.prompt, room, lesson.origin.tools)
            found.setdefault(repr(lesson.prompt), lesson)
        except UnusableError as reason:
            left_out[lesson.origin.id] = str(reason)
    return list(found.values()), left_out


def _reinforce(course: RecipeContext, algorithm: Algorithm) -> None:
    trainer, reward, settings = course.trainer, course.task_reward, course.trainer.settings
    assert reward is not None
    # A canary is a secret to be learned by heart, and no prompt to explore.
    lessons: list[Example] = [own for own in course.pairs if not own.origin.planted]
    lessons += course.replies
    renderer = trainer.renderer(settings.max_length)
    lessons, left_out = problems(lessons, reward, renderer, settings.max_new_tokens)
    course.left_out |= left_out
    examples = course.take(lessons, algorithm, f"{reward.needs} that fit policy.max_length")
    steps = settings.epochs * -(-len(examples) // settings.batch_size)
    hands = deal(examples, settings.batch_size, steps, trainer.seed)
    rounds = [[example.lesson for example in hand] for hand in hands]
    seed = int(digest([trainer.seed, len(trainer.losses)])[:15], 16)
    run = Reinforcement(
        algorithm, trainer, trainer.tuned, rounds, reward, settings, seed, course.leaks
    )
    if run.geometry:
        course.metrics |= {f"kernel.{name}": own for name, own in run.geometry.kernel().items()}
        if course.metrics["kernel.degenerate"]:
            log.warning("The Wasserstein kernel is degenerate. See policy.wasserstein.epsilon.")
    content = [[(own.prompt, own.origin.tools, answer_of(own)) for own in hand] for hand in rounds]
    recipe = [algorithm, reward.identity, content]
    with trainer.phase(recipe, examples, lambda: run.chart.total("tokens")) as (file, _):
        trainer.losses += run.train(trainer.report, file)
    course.metrics |= run.chart.summary()
