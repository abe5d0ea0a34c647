"""A model behind an OpenAI-compatible endpoint. No error quotes the server, which may echo text."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import parse_qsl

import openai

from headwater.compute.protocols import Conversation, RefusedError
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest
from headwater.progress import Progress, log
from headwater.records.openai_chat import openai_messages
from headwater.records.schema import Message
from headwater.settings.language_models import ModelAccess
from headwater.storage.cache import Cache, Owners

_PATH = "/chat/completions"
_THINKING_TOKENS = 8192
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too (long|many tokens)", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"unsupported|not support|unknown|unrecognized|not permitted", re.I)


class Endpoint:
    def __init__(self, name: str, access: ModelAccess, cache: Cache, use_proxies: bool) -> None:
        self.name, self._access, self._cache = name, access, cache
        self._label = f"language_models.{name} ({access.url})"
        address, _, query = str(access.url).partition("?")
        self._url = address.rstrip("/") + _PATH
        self._unsupported: set[str] = set()  # the options that the server has said it lacks
        self._client = openai.OpenAI(
            api_key="unused",  # see the headers below
            base_url=address,
            default_query=dict(parse_qsl(query)),
            timeout=access.timeout,
            max_retries=access.retries,
            # A redirect would take the text to a host that the settings do not name.
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=use_proxies),
        )
        # Omit the client's headers, which describe this machine and draw on OPENAI_* variables.
        per_request = ["Authorization", "X-Stainless-Retry-Count", "X-Stainless-Read-Timeout"]
        omitted = [*self._client.default_headers, *per_request]
        self._headers: dict[str, Any] = {header.lower(): openai.omit for header in omitted}
        self._headers["content-type"] = self._headers["accept"] = "application/json"
        if variable := access.api_key_variable:
            if not (key := os.environ.get(variable, "").strip()):
                raise InputError(f"language_models.{name} needs its key. Export it as {variable}.")
            self._headers["authorization"] = f"Bearer {key}"
            if query:  # Azure's
                self._headers["api-key"] = key

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0.0,
        seed: int = 0,
        owners: Owners = (),
    ) -> list[str]:
        sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        options = {"model": self._access.model, **sampling}

        def compute(missing: list[Conversation]) -> Iterator[tuple[Conversation, bytes]]:
            progress = Progress(f"Asking {self.name}", len(missing))
            pool = ThreadPoolExecutor(self._access.concurrency)
            try:
                bodies = (options | {"messages": openai_messages(chat)} for chat in missing)
                for conversation, reply in zip(missing, pool.map(self._ask, bodies), strict=True):
                    yield conversation, json.dumps(reply).encode()
                    progress.advance()
            finally:
                pool.shutdown(cancel_futures=True)

        key = digest(["chat completion", 2, self._url, options])
        return [json.loads(v) for v in self._cache.fetch(key, conversations, compute, owners)]

    def score(
        self, conversation: Conversation, replies: Sequence[str], owners: Owners = ()
    ) -> list[float]:
        raise InputError(
            f"language_models.{self.name} is an endpoint, which cannot give the likelihood of a"
            " text. Use a local model, or a test that needs only answers."
        )

    def choose(
        self, conversation: Conversation, options: Sequence[str], owners: Owners = ()
    ) -> int | None:
        """Return the index of the option that the model's answer names first, if any."""
        question = _with_options(conversation, options)
        [answer] = self.generate([question], _max_answer_tokens(options), owners=owners)
        return _first_named(answer, options)

    def option_probabilities(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        questions = [_with_options(*pair) for pair in zip(conversations, options, strict=True)]
        max_tokens = max(map(_max_answer_tokens, options), default=1)
        answers = self.generate(questions, max_tokens, temperature, seed)
        return [
            None if chosen is None else [float(index == chosen) for index in range(len(choices))]
            for chosen, choices in zip(map(_first_named, answers, options), options, strict=True)
        ]

    def length_of(self, text: str) -> int:
        return len(text)

    def _ask(self, body: dict[str, Any]) -> str:
        """Return the answer, which is never empty. A model that thinks first gets room for that."""
        for extra in (0, _THINKING_TOKENS):
            choice = self._complete(body | {"max_tokens": body["max_tokens"] + extra})
            if choice.finish_reason == "content_filter" or choice.message.refusal:
                raise RefusedError(f"{self._label} declined to answer a request.")
            if answer := _answer_in(choice.message.content):
                return answer
            if choice.finish_reason != "length":
                break
        cause = f", even in {extra:,} more tokens" if choice.finish_reason == "length" else ""
        raise HeadwaterError(
            f"{self._label} gave an empty answer{cause}. Run again, or choose a model that thinks"
            " less. Answers so far are cached."
        )

    def _complete(self, body: dict[str, Any]) -> Any:
        sent = {name: value for name, value in body.items() if name not in self._unsupported}
        if "max_tokens" not in sent:
            sent["max_completion_tokens"] = body["max_tokens"]
        try:
            completion = self._client.chat.completions.create(**sent, extra_headers=self._headers)
            [choice] = completion.choices
            _ = choice.message.content
        except openai.APIStatusError as error:
            if not (option := _refused_option(error, sent)):
                raise _status_error(self._label, error) from None
            if option not in self._unsupported and option != "max_tokens":
                log.warning(f"{self._label} does not take `{option}`, and uses its own.")
            self._unsupported.add(option)
            return self._complete(body)
        except openai.APIConnectionError:
            raise HeadwaterError(
                f"{self._label} gave no answer in {self._access.retries + 1} tries. Check that it"
                " is running, or raise its timeout. Answers so far are cached."
            ) from None
        except (ValueError, TypeError, AttributeError):
            message = f"{self._label} did not send a chat completion. Check its url."
            raise InputError(message) from None
        return choice


def _answer_in(content: Any) -> str:
    """Return a reply's text without its reasoning, even if that was cut off."""
    if isinstance(content, list):
        content = "".join(part.get("text") or "" for part in content if part.get("type") == "text")
    text = str(content or "").rpartition("</think>")[2].strip()
    return "" if text.startswith("<think>") else text


def _refused_option(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    """Name the option that the server says it does not support, as reasoning models do."""
    if error.status_code not in (400, 422) or _TOO_LONG.search(error.message):
        return None
    named = (name for name in ("max_tokens", "temperature", "seed") if name in sent)
    is_unsupported = _UNSUPPORTED.search(error.message)
    return next((name for name in named if is_unsupported and name in error.message), None)


def _status_error(name: str, error: openai.APIStatusError) -> HeadwaterError:
    status = error.status_code
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(error.message)):
        return RefusedError(f"{name} refused a request with {status}, as too long.")
    if status == 400 and error.code == "content_filter":
        return RefusedError(f"{name} declined to answer a request.")
    if status in (408, 409, 429) or status >= 500:  # the client has retried these
        return HeadwaterError(f"{name} kept answering {status}. Try later, or raise its retries.")
    return InputError(f"{name} answered {status}. Check its url, its model and its key.")


def _with_options(conversation: Conversation, options: Sequence[str]) -> Conversation:
    *earlier, last = conversation
    listed = "\n".join(f"- {option}" for option in options)
    question = f"{last['content']}\n\nAnswer with exactly one of these:\n{listed}"
    return [*earlier, Message(role=last["role"], content=question)]


def _max_answer_tokens(options: Sequence[str]) -> int:
    return 16 + max(map(len, options)) // 2


def _first_named(answer: str, options: Sequence[str]) -> int | None:
    """Return the index of the option that comes first in the answer, or None if none does."""
    is_one_letter = len(answer.strip(" .)(*")) == 1
    matches = []
    for index, option in enumerate(options):
        # In a sentence, a one-letter option must match in case: "a" is also a word.
        flags = re.IGNORECASE if len(option) > 1 or is_one_letter else re.NOFLAG
        if match := re.search(rf"(?<!\w){re.escape(option)}(?!\w)", answer, flags):
            matches.append((match.start(), -len(option), index))
    return min(matches)[2] if matches else None
