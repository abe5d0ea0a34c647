"""Ask a language model which of two replies is better."""

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.records.schema import Message
from headwater.storage.cache import Owners

_QUESTION = "A user asked:\n{}\n\nReply A:\n{}\n\nReply B:\n{}\n\nWhich reply is better?"


def preference(
    model: LanguageModel, question: str, one: str, other: str, owners: Owners
) -> int | None:
    """Return 1 if the model prefers `one` in both orders, -1 for `other`, and 0 if it wavers.

    Return None if it gives no verdict.
    """
    answers = []
    for shown in [(one, other), (other, one)]:
        prompt = [Message(role="user", content=_QUESTION.format(question, *shown))]
        try:
            answers.append(model.choose(prompt, ["Reply A", "Reply B"], owners))
        except RefusedError:
            return None
    return None if None in answers else (answers == [0, 1]) - (answers == [1, 0])
