"""Ask a language model which of two replies is better."""

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.records.schema import Message
from headwater.storage.cache import Owners

_QUESTION = "A user asked:\n{}\n\nReply A:\n{}\n\nReply B:\n{}\n\nWhich reply is better?"


def preference(model: LanguageModel, question: str, one: str, other: str, owners: Owners) -> int:
    """1 for the one and -1 for the other. It is 0 unless both orders give the same answer."""
    answers = []
    for shown in [(one, other), (other, one)]:
        asked = [Message(role="user", content=_QUESTION.format(question, *shown))]
        try:
            answers.append(model.choose(asked, ["Reply A", "Reply B"], owners))
        except RefusedError:
            return 0
    return (answers == [0, 1]) - (answers == [1, 0])
