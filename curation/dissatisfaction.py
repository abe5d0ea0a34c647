"""Infer whether a user was satisfied with a reply, from what they say next.

The cues follow WildFeedback's rubrics (arXiv 2408.15549), which that paper has a large model apply.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.progress import Progress
from headwater.records.examples import Reply
from headwater.records.schema import Message

_YOURS = "(?:that|this|it|these|those|your [a-z]+|the (?:answer|reply|response|code|proof|result))"
_FEW_WORDS = "(?: [a-z']+){0,3}"
_SENTENCE_START = r"(?:^|(?<=[.!?,] )|(?<=\n))"
_EDIT = "(?:fix|correct|remove|delete|take out|leave out|get rid of)"
_COMPLAINTS = [
    # Negative feedback
    r"^(?:no|nope|nah|ugh)\b(?! (?:problem|worries|thank|need|idea|i (?:have|do|did|am)))",
    f"useless|unhelpful|not helpful|(?:not|isn't){_FEW_WORDS} what i|wtf|you suck",
    f"i (?:don't|do not|didn't) (?:(?:like|want) (?:{_YOURS}|the|how|where)|agree)|i disagree",
    r"^(?:but|however|actually|wait|not quite|not really)(?! (?:thanks?|first|can|could)\b)",
    f"{_YOURS}(?: is|'s| was| sounds| seems)(?: [a-z]+)? (?:terrible|awful|rude|nonsense|robotic)",
    # A factual error
    f"(?:{_YOURS}|you)(?:'s|'re| is| are| was| seems)(?: [a-z]+)? (?:wrong|incorrect|false)",
    "^(?:wrong|incorrect)|(?:not|isn't|aren't) (?:quite )?(?:right|correct|true|accurate|valid)",
    f"(?:you|there|{_YOURS})(?:'ve|'s| is| has| have)?(?: made)? an?{_FEW_WORDS} (?:mistake|flaw)",
    "you(?:'ve| have)?(?: made)? an error|(?:mistake|error|problem|typo) (?:in|with) your",
    f"your{_FEW_WORDS} (?:is|are|was|seems) (?:not|wrong|incorrect|false|flawed|incomplete)",
    "are you sure|shouldn't (?:it|that|this|you)|(?:double.?|re)check|check (?:your|that again)",
    "(?:that|this)(?:'s| is| was)(?: not|n't)(?! (?:bad|a problem|necessary|urgent))",
    "you (?:can't|cannot|can not) (?:just|assume|use|say)|you (?:shouldn't|should not|should have)",
    "why (?:did|do|would|are|have) you|you(?:'ve| have)? (?:assumed|claimed|confused|mixed up)",
    "you (?:said|say|stated|wrote|mentioned).{1,200} (?:but|however|twice|times)",
    "(?:doesn't|does not|didn't|did not|isn't|still not|won't) (?:work(?:ing)?|help|run|follow)",
    "i (?:don't|do not) think (?:that|this|you|so)|contradicts",
    # Being ignored
    "you (?:didn't|did not|haven't|have not|forgot|missed|ignored|misunderstood|keep|never|still)",
    "you (?:(?:just|already) (?:said|asked|told)|removed|deleted|left out)",
    "you(?:'re| are) (?:not|repeating)|stop (?:saying|repeating|asking)",
    "i (?:already|just) (?:said|told|tried|did|answered)|i (?:asked|meant|said)",
    "i didn't (?:ask|say|mean)",
    "(?:answer|read|follow) (?:my|the)(?: [a-z]+)? (?:question|instructions?)",
    # Confusion
    "i(?: still)? (?:don't|do not) (?:understand|get it|follow)|i(?:'m| am)(?: [a-z]+)? confused",
    "(?:makes? no|(?:doesn't|does not) make(?: any)?) sense",
    r"what do you mean|what are you talking about|^(?:huh|what)(?=\?)",
    # A request to revise
    "(?:try|do it|start) (?:again|over)|rewrite|redo|rephrase|reword|shorten",
    f"(?:{_SENTENCE_START}|please |can you |could you ){_EDIT}(?= [a-z])(?! (?:my|me|our|us) )",
    "make it (?:[a-z]+ )?(?:less|shorter|simpler)",
    # Detail and style
    "(?:too|overly) (?:long|short|vague|formal|informal|casual|wordy|verbose|generic|complicated)",
    "^(?:way |far |a bit )?too (?!bad)[a-z]+",
    "too (?:technical|basic|much|many)|not (?:[a-z]+ )?enough|be more specific|(?:is|are) missing",
]
_PRAISES = [
    "(?<!no )(?:thanks?|thx)|much better|got it|i (?:love|like) (?:it|that|this)",
    r"^(?:\w+\W+){0,3}(?:perfect|great|excellent|awesome|brilliant|wonderful|exactly)",
    f"{_YOURS} (?:works|worked|helps|helped|makes sense)|that's (?:it|right)",
    f"{_YOURS}(?: is|'s| looks| sounds) (?:good|great|better|perfect|helpful)",
]
_COMPLAINT = re.compile(rf"\b(?:{'|'.join(_COMPLAINTS)})\b")
_PRAISE = re.compile(rf"\b(?:{'|'.join(_PRAISES)})\b")
_OPENING_CHARS = 400  # a reaction comes first, and what is pasted after it is not the user's voice

_QUESTION = """\
An assistant said:
{reply}

The user answered:
{feedback}

Is the user satisfied with what the assistant said, dissatisfied, or neither?"""
_IS_SATISFIED = {"satisfied": True, "dissatisfied": False, "neither": None}


def verdict_in(message: str) -> bool | None:
    """Return True for praise, False for a complaint, which outweighs praise, and else None."""
    text = message[:_OPENING_CHARS].strip().lower().replace("’", "'")
    text = re.sub(r"\b(do|does|did|is|are|have|should|wo)nt\b", r"\1n't", text)
    if _COMPLAINT.search(text):
        return False
    return True if _PRAISE.search(text) else None


def with_verdicts(replies: Sequence[Reply], judge: LanguageModel | None = None) -> list[Reply]:
    """Label each unrated reply from the user's next message, by `judge` or else by patterns."""
    progress, judged = Progress("Reading users' next messages", len(replies)), []
    for reply in replies:
        if reply.good is None and reply.feedback:
            reply = replace(reply, good=_ask(judge, reply) if judge else verdict_in(reply.feedback))
        judged.append(reply)
        progress.advance()
    return judged


def _ask(judge: LanguageModel, reply: Reply) -> bool | None:
    text, feedback = reply.reply[-1]["content"], reply.feedback or ""
    question = _QUESTION.format(reply=text[:1000], feedback=feedback[:1000])
    prompt, options = [Message(role="user", content=question)], list(_IS_SATISFIED)
    try:
        choice = judge.choose(prompt, options, [reply.origin.voters])
    except RefusedError:
        return None
    return None if choice is None else _IS_SATISFIED[options[choice]]
