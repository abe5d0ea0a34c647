"""Who ranks several outputs, and who enters a new one."""

import base64
import mimetypes
import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.errors import InputError
from headwater.methods.leaderboard.placement import Entrant, Instance, Judge
from headwater.records.questions import RatedOutput
from headwater.records.schema import Message, exchange

_RUBRIC = (
    "Judge how well each output does what was asked, how correct it is and how well it is made."
    " Neither its length nor its place in the list counts."
)
_MAX_IMAGE_BYTES = 20 * 2**20
_IMAGES = ("image/png", "image/jpeg", "image/webp", "image/gif")


def recorded_judge(outputs: Sequence[RatedOutput]) -> list[float] | None:
    scores = [own.recorded for own in outputs if own.recorded is not None]
    return scores if len(scores) == len(outputs) else None


def language_judge(model: LanguageModel, is_endpoint: bool, max_chars: int) -> Judge:
    """An endpoint writes a ranking. A local model's is its chance of naming each as the best."""

    def judge(outputs: Sequence[RatedOutput]) -> Sequence[float] | None:
        letters = list(ascii_uppercase[: len(outputs)])
        if not is_endpoint and any(own.image for own in outputs):
            raise InputError("Images need a judge behind an endpoint. Correct leaderboard.judge.")
        request = "\n".join(f"{turn['role']}: {turn['content']}" for turn in outputs[0].messages)
        parts: list[Any] = [f"The request:\n{request[-max_chars:]}"]
        for letter, own in zip(letters, outputs, strict=True):
            parts += [
                f"Output {letter}:",
                _picture(own) if own.image else (own.text or "")[:max_chars],
            ]
        parts.append(_RUBRIC)
        try:
            if not is_endpoint:
                question = "\n\n".join([*parts, "Which is the best? Give its letter."])
                return model.chances([exchange(question)], [letters])[0]
            parts.append(
                f"Rank all {len(letters)}, best first. Give only the letters, like X > Y > Z."
            )
            [answer] = model.generate([[Message(role="user", content=_content(parts))]], 64)
        except RefusedError:
            return None
        return parse_ranking(answer, letters)

    return judge


def parse_ranking(answer: str, letters: Sequence[str]) -> list[float] | None:
    """The last letters that it names, if they are each one once."""
    named = re.findall(rf"(?<!\w)[{''.join(letters)}](?!\w)", answer)[-len(letters) :]
    return [-float(named.index(own)) for own in letters] if sorted(named) == list(letters) else None


def recorded_entrant(outputs: Sequence[RatedOutput]) -> Entrant:
    by_prompt = {own.prompt: own for own in outputs}
    return lambda instances: by_prompt.get(instances[0][0].prompt)


def writing_entrant(
    model: LanguageModel, max_tokens: int, minimize: Callable[[list[str]], Sequence[str | None]]
) -> Entrant:
    """It writes for the prompts that are likely to come next too: a batch costs little more."""
    written: dict[str, str | None] = {}

    def write(asked: Sequence[RatedOutput]) -> None:
        try:
            texts = minimize(model.generate([own.messages for own in asked], max_tokens))
        except RefusedError:
            if len(asked) > 1:
                write(asked[:1])
                return
            texts = [None]
        written.update(zip((own.prompt for own in asked), texts, strict=True))

    def enter(instances: Sequence[Instance]) -> RatedOutput | None:
        first = instances[0][0]
        if first.prompt not in written:
            write(
                list(
                    {own.prompt: own for own, *_ in instances if own.prompt not in written}.values()
                )
            )
        text = written[first.prompt]
        return (
            None
            if text is None
            else RatedOutput(first.prompt, model.name, None, first.messages, text)
        )

    return enter


def _picture(output: RatedOutput) -> dict[str, Any]:
    path = output.image
    assert path is not None
    kind = mimetypes.guess_type(path.name)[0]
    if kind not in _IMAGES or not path.is_file() or path.stat().st_size > _MAX_IMAGE_BYTES:
        raise InputError(f"{path} is no PNG, JPEG, WebP or GIF file of up to 20 MB. Correct it.")
    url = f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _content(parts: Sequence[Any]) -> Any:
    """Plain text, unless there is a picture among it."""
    if all(isinstance(own, str) for own in parts):
        return "\n\n".join(parts)
    return [{"type": "text", "text": own} if isinstance(own, str) else own for own in parts]
