"""A model behind an OpenAI-compatible endpoint. No message here quotes the server: it may echo."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from headwater.compute.protocols import Conversation, RefusedError
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest
from headwater.progress import Progress
from headwater.records.schema import Message, as_chat
from headwater.settings.language_models import ModelAccess
from headwater.storage.cache import Cache, Owners

_TRANSIENT = (408, 409, 429, 500, 502, 503, 504, 529)
_ABOUT_THE_INPUT = (400, 413, 422)
_LONGEST_WAIT = 600  # seconds, whatever Retry-After asks for


class Endpoint:
    def __init__(self, name: str, access: ModelAccess, cache: Cache, use_proxies: bool) -> None:
        self.name, self._access, self._cache = name, access, cache
        self._url = f"{str(access.url).rstrip('/')}/chat/completions"
        retry = Retry(
            total=access.retries,
            allowed_methods=None,
            status_forcelist=_TRANSIENT,
            backoff_factor=0.5,
            retry_after_max=_LONGEST_WAIT,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.trust_env = use_proxies
        self._session.mount(self._url, HTTPAdapter(1, access.concurrency, retry))
        if variable := access.api_key_variable:
            if not (key := os.environ.get(variable, "").strip()):
                raise InputError(f"language_models.{name} needs its key. Export it as {variable}.")
            self._session.headers["Authorization"] = f"Bearer {key}"

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_tokens: int,
        temperature: float = 0.0,
        seed: int = 0,
        owners: Owners = (),
    ) -> list[str]:
        options = {
            "model": self._access.model,
            "max_tokens": max_tokens,
            "temperature": temperature,
            "seed": seed,
        }

        def compute(missing: list[Conversation]) -> Iterator[tuple[Conversation, bytes]]:
            progress = Progress(f"Asking {self.name}", len(missing))
            pool = ThreadPoolExecutor(self._access.concurrency)
            try:
                replies = pool.map(
                    lambda c: self._post(options | {"messages": as_chat(c)}), missing
                )
                for conversation, reply in zip(missing, replies, strict=True):
                    yield conversation, json.dumps(reply).encode()
                    progress.advance()
            finally:
                pool.shutdown(cancel_futures=True)

        recipe = digest(["chat completion", self._url, options])
        return [json.loads(v) for v in self._cache.fetch(recipe, conversations, compute, owners)]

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
        """The option that its answer names first."""
        [answer] = self.generate([_listing(conversation, options)], _room(options), owners=owners)
        return _first_named(answer, options)

    def chances(
        self,
        conversations: Sequence[Conversation],
        options: Sequence[Sequence[str]],
        temperature: float = 0.0,
        seed: int = 0,
    ) -> list[list[float] | None]:
        asked = [_listing(*both) for both in zip(conversations, options, strict=True)]
        answers = self.generate(asked, max(map(_room, options), default=1), temperature, seed)
        chosen = map(_first_named, answers, options)
        return [
            None if index is None else [float(at == index) for at in range(len(own))]
            for index, own in zip(chosen, options, strict=True)
        ]

    def length_of(self, text: str) -> int:
        return len(text)

    def _post(self, body: dict[str, Any]) -> str:
        who = f"language_models.{self.name} ({self._access.url})"
        try:
            # A redirect would take the text to a host that nobody named.
            response = self._session.post(
                self._url, json=body, timeout=self._access.timeout, allow_redirects=False
            )
        except requests.RequestException:
            raise HeadwaterError(
                f"{who} gave no answer in {self._access.retries + 1} tries. Check that it is"
                " running, or raise its timeout. Answers so far are cached."
            ) from None
        status = response.status_code
        if status in _ABOUT_THE_INPUT:
            raise RefusedError(f"{who} refused a request with {status}. It may be too long.")
        if status in _TRANSIENT:
            raise HeadwaterError(f"{who} kept answering {status}. Try later, or raise its retries.")
        if status != 200:
            raise InputError(f"{who} answered {status}. Check its url, its model and its key.")
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "").strip()
        except (ValueError, LookupError, TypeError):
            raise InputError(
                f"{who} did not answer with a chat completion. Check its url."
            ) from None


def _listing(conversation: Conversation, options: Sequence[str]) -> Conversation:
    *earlier, last = conversation
    listed = "\n".join(f"- {option}" for option in options)
    asked = f"{last['content']}\n\nAnswer with exactly one of these:\n{listed}"
    return [*earlier, Message(role=last["role"], content=asked)]


def _room(options: Sequence[str]) -> int:
    return 16 + max(map(len, options)) // 2


def _first_named(answer: str, options: Sequence[str]) -> int | None:
    """A lone letter must keep its case, unless it is the whole answer: "a" is also a word."""
    is_bare = len(answer.strip(" .)(*")) == 1
    named = [
        (match.start(), -len(option), index)
        for index, option in enumerate(options)
        for flags in [re.IGNORECASE if len(option) > 1 or is_bare else re.NOFLAG]
        if (match := re.search(rf"(?<!\w){re.escape(option)}(?!\w)", answer, flags))
    ]
    return min(named)[2] if named else None
