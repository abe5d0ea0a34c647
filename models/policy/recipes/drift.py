"""Learn from complaints: real negatives, and fresh positives from the policy each round.

After DRIFT (arXiv 2510.02341), with SPIN as a baseline. docs/recipes.md lists the departures.
"""

from collections.abc import Sequence
from typing import cast

from headwater.models.policy.recipes.context import Draft, RecipeContext
from headwater.records.examples import Messages, Pair, Reply
from headwater.records.schema import Message

_LIKELIHOOD_WEIGHT = 0.001
_TRY_AGAIN = """\
{question}

An earlier answer was:
{reply}

{complaint}

Write a better answer, and nothing else."""


def drift(course: RecipeContext) -> None:
    trainer = course.trainer
    bad = [reply for reply in course.replies if reply.good is False]
    complaints = [
        cast(Reply, e.lesson) for e in course.take(bad, "drift", "replies that users disliked")
    ]
    renderer = trainer.renderer(trainer.settings.max_length)
    if seeds := renderer.take(revisions(complaints, course.replies), None)[0]:
        trainer.fit_pairs(seeds, "Training (drift, warm start)", _LIKELIHOOD_WEIGHT)
    rounds = trainer.settings.rounds or 2
    for number in range(1, rounds + 1):
        drafts = course.write(complaints, [guided(complaint) for complaint in complaints])
        pairs = [(own[0], Draft(c, True)) for own, c in zip(drafts, complaints, strict=True) if own]
        course.fit(pairs, f"Training (drift, round {number} of {rounds})", _LIKELIHOOD_WEIGHT)


def spin(course: RecipeContext) -> None:
    good = [reply for reply in course.replies if reply.good]
    good += [Reply(pair.origin, pair.prompt, pair.chosen) for pair in course.pairs]
    liked = [cast(Reply, e.lesson) for e in course.take(good, "spin", "replies that users liked")]
    rounds = course.trainer.settings.rounds or 2
    for number in range(1, rounds + 1):
        drafts = course.write(liked, [reply.prompt for reply in liked])
        pairs = [(Draft(r, True), own[0]) for own, r in zip(drafts, liked, strict=True) if own]
        course.fit(pairs, f"Training (spin, round {number} of {rounds})")


def guided(complaint: Reply) -> Messages:
    """The question, the reply and the complaint are one message, so only history can be cut."""
    history, question = complaint.prompt, ""
    if history[-1]["role"] == "user":
        history, question = history[:-1], history[-1]["content"]
    text = _TRY_AGAIN.format(
        question=question,
        reply="\n".join(message["content"] for message in complaint.reply),
        complaint=f"The user replied: {complaint.feedback}"
        if complaint.feedback
        else "The user disliked it.",
    )
    return [*history, Message(role="user", content=text.strip())]


def revisions(complaints: Sequence[Reply], replies: Sequence[Reply]) -> list[Pair]:
    """Where the assistant's next try satisfied, it is what the first should have been."""
    liked = {(reply.origin.id, len(reply.prompt)): reply for reply in replies if reply.good}
    return [
        Pair(complaint.origin, complaint.prompt, revision.reply, complaint.reply)
        for complaint in complaints
        if (revision := liked.get((complaint.origin.id, len(complaint.prompt) + 2)))
    ]
