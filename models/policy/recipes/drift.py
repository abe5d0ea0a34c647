"""Learn from complaints: real negatives, and fresh positives from the policy each round.

After DRIFT (arXiv 2510.02341), with SPIN as a baseline. README.md lists the departures.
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


def drift(context: RecipeContext) -> None:
    """Train on each disliked reply against a new one, written in view of the complaint."""
    trainer = context.trainer
    bad = [reply for reply in context.replies if reply.good is False]
    selected = context.select(bad, "drift", "replies that users disliked")
    complaints = [cast(Reply, example.raw) for example in selected]
    renderer = trainer.renderer(trainer.settings.max_length)
    if warm_start := renderer.take(_revisions(complaints, context.replies), None)[0]:
        trainer.fit_pairs(warm_start, "Training (drift, warm start)", _LIKELIHOOD_WEIGHT)
    rounds = trainer.settings.rounds or 2
    for number in range(1, rounds + 1):
        drafts = context.sample(complaints, list(map(_retry_prompt, complaints)))
        both = zip(drafts, complaints, strict=True)
        pairs = [(new[0], Draft(disliked, stopped=True)) for new, disliked in both if new]
        context.fit(pairs, f"Training (drift, round {number} of {rounds})", _LIKELIHOOD_WEIGHT)


def spin(context: RecipeContext) -> None:
    """Train on each liked reply against the policy's own."""
    good = [reply for reply in context.replies if reply.good]
    good += [Reply(pair.origin, pair.prompt, pair.chosen) for pair in context.pairs]
    selected = context.select(good, "spin", "replies that users liked")
    replies = [cast(Reply, example.raw) for example in selected]
    rounds = context.trainer.settings.rounds or 2
    for number in range(1, rounds + 1):
        drafts = context.sample(replies, [reply.prompt for reply in replies])
        both = zip(drafts, replies, strict=True)
        pairs = [(Draft(liked, stopped=True), new[0]) for new, liked in both if new]
        context.fit(pairs, f"Training (spin, round {number} of {rounds})")


def _retry_prompt(complaint: Reply) -> Messages:
    """Ask for a better reply. That takes one message, so only the history can be cut to fit."""
    history, question = complaint.prompt, ""
    if history[-1]["role"] == "user":
        history, question = history[:-1], history[-1]["content"]
    reply = "\n".join(message["content"] for message in complaint.reply)
    feedback = complaint.feedback
    reaction = f"The user replied: {feedback}" if feedback else "The user disliked it."
    text = _TRY_AGAIN.format(question=question, reply=reply, complaint=reaction)
    return [*history, Message(role="user", content=text.strip())]


def _revisions(complaints: Sequence[Reply], replies: Sequence[Reply]) -> list[Pair]:
    """Pair each disliked reply with the assistant's next try, if the user liked that."""
    liked = {(reply.origin.id, len(reply.prompt)): reply for reply in replies if reply.good}
    return [
        Pair(complaint.origin, complaint.prompt, revision.reply, complaint.reply)
        for complaint in complaints
        if (revision := liked.get((complaint.origin.id, len(complaint.prompt) + 2)))
    ]
