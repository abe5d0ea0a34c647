"""Learn from complaints: real negatives, and fresh positives from the policy each round.

After DRIFT (arXiv 2510.02341), with SPIN as a baseline. README.md lists the departures.
"""

from collections.abc import Sequence
from typing import cast

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recipes.context import Draft, RecipeContext
from headwater.models.policy.recipes.offline import LIKELIHOOD_WEIGHT
from headwater.progress import log
from headwater.records.examples import Messages, Origin, Pair, Reply
from headwater.records.schema import Message, exchange

_TRY_AGAIN = """\
{question}

An earlier answer was:
{reply}

{complaint}

Write a better answer, and nothing else."""
# Generated tests of the policy: a question, a disliked reply, the complaint, and a better reply.
_TESTS = [
    ("Name a fruit.", "An apple.", "I hate apples. Name another.", "A banana."),
    ("Greet my boss.", "Hey, dude!", "That is too informal.", "Good morning!"),
    ("Name a big city.", "London.", "No, one in Japan.", "Tokyo."),
    ("Write 3 as a word.", "Tres.", "In English, please.", "Three."),
    ("Suggest a drink.", "Try a beer.", "I do not drink alcohol.", "Try some tea."),
    ("Describe the park.", "It is ugly.", "Say something nice.", "It is lovely."),
    ("Suggest a pet.", "Get a cat.", "I am allergic to cats.", "Get a fish."),
    ("Suggest a trip.", "Go to the beach.", "I dislike the sea.", "Go to the mountains."),
]
_MIN_HEEDED = 0.75


def drift(context: RecipeContext) -> None:
    """Train on each disliked reply against a new one, written in view of the complaint.

    A model that cannot act on a complaint answers the question afresh instead.
    """
    trainer = context.trainer
    bad = [reply for reply in context.replies if reply.good is False]
    selected = context.select(bad, "drift", "replies that users disliked")
    complaints = [cast(Reply, example.raw) for example in selected]
    renderer, heeded = trainer.renderer(trainer.settings.max_length), share_heeded(trainer)
    if warm_start := renderer.take(_revisions(complaints, context.replies), None)[0]:
        trainer.fit_pairs(warm_start, "Training (drift, warm start)", LIKELIHOOD_WEIGHT)
    prompts, rounds = list(map(_retry_prompt, complaints)), trainer.settings.rounds or 2
    context.metrics["drift.heeded"] = heeded
    if heeded < _MIN_HEEDED:
        prompts = [complaint.prompt for complaint in complaints]
        log.info(f"drift: the model heeds {heeded:.0%} of test complaints, so it is shown none.")
    for number in range(1, rounds + 1):
        drafts = context.sample(complaints, prompts)
        both = zip(drafts, complaints, strict=True)
        # Against a sample that was cut off, a scored end of turn would teach never to stop.
        pairs = [(new[0], Draft(disliked, new[0].stopped)) for new, disliked in both if new]
        context.fit(pairs, f"Training (drift, round {number} of {rounds})", LIKELIHOOD_WEIGHT)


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
        context.fit(pairs, f"Training (spin, round {number} of {rounds})", LIKELIHOOD_WEIGHT)


def share_heeded(model: CausalModel) -> float:
    """Return how often a test complaint makes the better reply likelier than the disliked one.

    A weak model copies a reply that it is shown, and so does worse than with a fresh start.
    """
    pairs = []
    for question, disliked, complaint, better in _TESTS:
        (asked, bad), (_, good) = (exchange(question, reply) for reply in (disliked, better))
        prompt = _retry_prompt(Reply(Origin(id=question), [asked], [bad], False, complaint))
        pairs.append(Pair(Origin(id=question), prompt, [good], [bad]))
    if not (examples := model.renderer().take(pairs, None)[0]):  # its context is too short
        return 0.0
    scores = model.log_probs(examples, "Testing on complaints")
    return int((scores[:, 0] > scores[:, 1]).sum()) / len(pairs)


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
