"""Judges, which rank several outputs, and entrants, which supply a new model's output."""

import base64
import mimetypes
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.errors import InputError
from headwater.methods.leaderboard.placement import Comparison, Entrant, Judge
from headwater.records.examples import Origin, Reply
from headwater.records.questions import RatedOutput
from headwater.records.schema import Message, exchange
from headwater.stats.intervals import Floats

_RUBRIC = (
    "Judge how well each output does what was asked, how correct it is and how well it is made."
    " Neither its length nor its place in the list counts."
)
_MAX_IMAGE_BYTES = 20 * 2**20
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")


def recorded_judge(outputs: Sequence[RatedOutput]) -> list[float] | None:
    scores = [output.recorded for output in outputs if output.recorded is not None]
    return scores if len(scores) == len(outputs) else None


def reward_judge(score: Callable[[Sequence[Reply]], Floats]) -> Judge:
    def judge(outputs: Sequence[RatedOutput]) -> list[float]:
        origin = Origin(id="output", generated=True)
        turns = (Message(role="assistant", content=output.text or "") for output in outputs)
        return list(score([Reply(origin, outputs[0].messages, [turn]) for turn in turns])[:, 0])

    return judge


def language_judge(model: LanguageModel, is_endpoint: bool, max_chars: int) -> Judge:
    """Rank by an endpoint's written order, or by a local model's probability that each is best."""

    def judge(outputs: Sequence[RatedOutput]) -> Sequence[float] | None:
        letters = list(ascii_uppercase[: len(outputs)])
        if not is_endpoint and any(output.image for output in outputs):
            raise InputError("Images need a judge behind an endpoint. Correct leaderboard.judge.")
        request = "\n".join(f"{turn['role']}: {turn['content']}" for turn in outputs[0].messages)
        parts: list[Any] = [f"The request:\n{request[-max_chars:]}"]
        for letter, output in zip(letters, outputs, strict=True):
            shown = _image_part(output.image) if output.image else (output.text or "")[:max_chars]
            parts += [f"Output {letter}:", shown]
        try:
            if not is_endpoint:
                question = _join([*parts, _RUBRIC, "Which is the best? Give its letter."])
                return model.option_probabilities([exchange(question)], [letters])[0]
            task = f"Rank all {len(letters)}, best first. Give only the letters, like X > Y > Z."
            question = _join([*parts, _RUBRIC, task])
            [answer] = model.generate([[Message(role="user", content=question)]], 64)
        except RefusedError:
            return None
        return parse_ranking(answer, letters)

    return judge


def parse_ranking(answer: str, letters: Sequence[str]) -> list[float] | None:
    """Return scores from the last letters in the answer, or None unless each appears once."""
    ranking = re.findall(rf"(?<!\w)[{''.join(letters)}](?!\w)", answer)[-len(letters) :]
    is_complete = sorted(ranking) == list(letters)
    return [-float(ranking.index(letter)) for letter in letters] if is_complete else None


def recorded_entrant(outputs: Sequence[RatedOutput]) -> Entrant:
    by_prompt = {output.prompt: output for output in outputs}
    return lambda comparisons: by_prompt.get(comparisons[0][0].prompt)


def generating_entrant(
    model: LanguageModel, max_tokens: int, minimize: Callable[[list[str]], Sequence[str | None]]
) -> Entrant:
    """Return an entrant that also answers the likely next prompts, as a batch costs little more."""
    replies: dict[str, str | None] = {}  # by prompt. None if it was refused

    def generate(batch: Sequence[RatedOutput]) -> None:
        try:
            texts = minimize(model.generate([output.messages for output in batch], max_tokens))
        except RefusedError:
            if len(batch) > 1:
                generate(batch[:1])
                return
            texts = [None]
        replies.update(zip((output.prompt for output in batch), texts, strict=True))

    def enter(comparisons: Sequence[Comparison]) -> RatedOutput | None:
        first = comparisons[0][0]
        if first.prompt not in replies:
            by_prompt = {output.prompt: output for output, *_ in comparisons}
            generate([output for prompt, output in by_prompt.items() if prompt not in replies])
        if (text := replies[first.prompt]) is None:
            return None
        return RatedOutput(first.prompt, model.name, None, first.messages, text)

    return enter


def _image_part(path: Path) -> dict[str, Any]:
    kind = mimetypes.guess_type(path.name)[0]
    if kind not in _IMAGE_TYPES or not path.is_file() or path.stat().st_size > _MAX_IMAGE_BYTES:
        raise InputError(f"{path} is not a PNG, JPEG, WebP or GIF file of up to 20 MB. Correct it.")
    url = f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _join(parts: Sequence[Any]) -> Any:
    """Return a message's content: plain text, or typed parts if there is an image."""
    if all(isinstance(part, str) for part in parts):
        return "\n\n".join(parts)
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
