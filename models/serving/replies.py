"""Where a model's reply ends, and how its text divides into reasoning, content and tool calls."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from os.path import commonprefix

from .calls import CallSyntax
from .probes import ANSWER, CALLS, MARKER, QUESTION, RESULT, THOUGHT, TOOL, TWO_CALLS, Chat, Json
from .template import ChatTemplate, UnusableError

_TAG = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


class ReplyFormat:
    def __init__(self, template: ChatTemplate, declared_stops: Iterable[int] = ()) -> None:
        """`declared_stops` are the end-of-sequence tokens in the model's generation config."""
        self.template, self._tokenizer = template, template.tokenizer
        self._lead = self._probe(ANSWER, [TOOL]).partition(ANSWER["content"])[0].strip()
        self._thought_tags = self._find_thought_tags()
        self.stop_tokens = {*declared_stops, self._tokenizer.eos_token_id} - {None}
        self._endings = {False: self._find_ending(ANSWER, QUESTION), True: ""}
        self._calls = None
        if template.writes_calls:
            self._endings[True] = self._find_ending(CALLS, RESULT)
            probes = (self._probe(reply, [TOOL]) for reply in (CALLS, TWO_CALLS))
            self._calls = CallSyntax(*map(self._until_stop, probes))

    def ended(self, text: str, has_calls: bool) -> str:
        """Make a rendered reply end with a stop token, as one that the model writes does.

        Some templates go on to open the next turn, and in others only the next turn ends this one.
        """
        if stops := self._stops_in(text):
            end = stops[-1].end()
            return text[:end] if text[end:].strip() else text
        return text + self._endings[has_calls]

    def read(self, prompt: Iterable[int], reply: Iterable[int], tools: Chat | None = None) -> Json:
        """Return generated tokens as an assistant's message, whose tool calls have no ids yet.

        `tools` is None if it is not known what the prompt offered.
        """
        *tokens, last = reply
        stopped, thought = last in self.stop_tokens, ""
        before = self._tokenizer.decode(list(prompt)[-32:]).rstrip()
        text = self._tokenizer.decode(tokens if stopped else [*tokens, last])
        opener, closer = self._thought_tags
        if before.endswith(opener) or text.lstrip().startswith(opener):
            thought, _, text = text.lstrip().removeprefix(opener).partition(closer)
        calls: list[tuple[str, Json]] = []
        if self._calls and stopped and tools != []:
            text, calls = self._calls.read(text, tools)
        if self._lead and not before.endswith(self._lead):
            header, lead, text = text.partition(self._lead)
            text = text if lead or calls else header
        functions = [{"name": n, "arguments": json.dumps(a, ensure_ascii=False)} for n, a in calls]
        tool_calls = [{"type": "function", "function": function} for function in functions]
        optional = {"reasoning_content": self._plain(thought), "tool_calls": tool_calls}
        message = {"role": "assistant", "content": self._plain(text)}
        return message | {name: value for name, value in optional.items() if value}

    def _plain(self, text: str) -> str:
        return self.template.control_tokens.sub("", text).strip()

    def _probe(self, reply: Json, tools: Chat | None) -> str:
        with suppress(UnusableError):
            return self.template.split([QUESTION, reply], tools)[1]
        return ""

    def _find_thought_tags(self) -> tuple[str, str]:
        """Return the texts that open and close a thought."""
        for reply in (ANSWER, CALLS) if self.template.can_think else ():
            prompt, text = self.template.split([QUESTION, reply | THOUGHT], [TOOL])
            opener, thought, rest = text.partition(*THOUGHT.values())
            if thought and (closer := _TAG.search(rest)):
                return opener.strip() or _TAG.findall(prompt)[-1], closer[0]
        return "<think>", "</think>"

    def _find_ending(self, reply: Json, follower: Json) -> str:
        """Return the token that ends this kind of reply, and make it a stop token.

        It is the first added token after the reply that is never needed inside one.
        """
        text = self._probe(reply, [TOOL])
        if reply is CALLS and self._stops_in(text):
            return ""
        ending = re.split(MARKER, text)[-1]
        with suppress(UnusableError):
            longer = self.template.render([QUESTION, reply, follower], [TOOL], False)
            whole = self.template.render([QUESTION, reply], [TOOL], False)
            ending += longer.removeprefix(commonprefix([longer, whole]))
        longest = (self._probe(other | THOUGHT, [TOOL]) for other in (ANSWER, TWO_CALLS))
        inside = "".join(piece for text in longest for piece in re.split(MARKER, text)[:-1])
        for token in self.template.added_tokens.findall(ending):
            if token not in inside:
                self.stop_tokens.add(self._tokenizer.convert_tokens_to_ids(token))
                return str(token)
        return ""

    def _until_stop(self, text: str) -> str:
        return next((text[: stop.start()] for stop in self._stops_in(text)), text)

    def _stops_in(self, text: str) -> list[re.Match[str]]:
        number_of, tokens = self._tokenizer.convert_tokens_to_ids, self.template.added_tokens
        return [token for token in tokens.finditer(text) if number_of(token[0]) in self.stop_tokens]
