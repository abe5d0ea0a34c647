"""Render OpenAI's messages with any chat template, learning the template's ways by probing it.

Training, the gate and the registered model all render through this class. A probe is a short
conversation whose texts are markers: what the output lacks, the template cannot express.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import product
from os.path import commonprefix
from typing import Any

from .probes import ANSWER, CALLS, QUESTION, RESULT, THOUGHT, TOOL, Chat, Json, marked

# For base models, which come without a template.
PLAIN_TEMPLATE = (
    "{% if tools %}Tools: {{ tools | tojson }}{{ '\n\n' }}{% endif %}"
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ '\nCall: ' + c.function | tojson }}{% endfor %}"
    "{{ eos_token if m.role == 'assistant' and eos_token else '\n\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
THINKING_SWITCHES = ("enable_thinking", "thinking")
# What a template that reads the clock is told. Llama 3's templates fall back on the same day.
_TODAY = datetime(2024, 7, 26, tzinfo=UTC)
_STOPPED_CLOCK = "{{%- macro strftime_now(text) -%}}{{{{ text{} }}}}{{%- endmacro -%}}".format(
    "".join(f"|replace('%{code}', '{_TODAY:%{code}}')" for code in "aAbBcdDeFHIjmMpSTxXyYzZ")
)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_INLINE_THOUGHT = re.compile(r"\s*<think>(.*?)</think>\s*(.*)", re.DOTALL)
_END_OF_THOUGHT = "\n</think>\n\n"
_SCHEMA_ORDER = ("type", "name", "description", "function", "parameters", "properties", "required")


class UnusableError(ValueError):
    """A conversation cannot be put to this model. The message is a reason code."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        self.control_tokens = _any_of(token.content for token in added if token.special)
        self.added_tokens = _any_of(token.content for token in added)
        self._lost_from_shape = lru_cache(1024)(self._lost_from_shape)  # type: ignore[method-assign]
        self._content_as_parts = self._arguments_as_text = self._short_ids = False
        self._merges_system = False
        self._content_as_parts = not self._shows([QUESTION], QUESTION["content"])
        system = {"role": "system", "content": RESULT["content"]}
        self._merges_system = not self._shows([system, QUESTION], system["content"])
        self.writes_calls = self._find_form_of_calls()

    def render(
        self,
        chat: Chat,
        tools: Chat | None,
        thinking: bool | None,
        add_generation_prompt: bool = False,
    ) -> str:
        """Apply the template, to messages in the form that it takes."""
        source = PLAIN_TEMPLATE
        if self.tokenizer.chat_template:
            source = self.tokenizer.get_chat_template(tools=tools)
        try:
            text = self.tokenizer.apply_chat_template(
                self._adapted(chat),
                tools=[_in_usual_order(tool) for tool in tools] if tools else None,
                chat_template=_STOPPED_CLOCK + source if "strftime_now" in source else source,
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **dict.fromkeys(() if thinking is None else THINKING_SWITCHES, thinking),
            )
        except json.JSONDecodeError:
            raise UnusableError("arguments_are_not_json") from None
        except Exception:  # a template is a program, and its error may quote the row
            raise UnusableError("template_refuses_conversation") from None
        return str(text)

    def prompt(self, chat: Chat, tools: Chat | None, thinking: bool) -> str:
        """Return the text that the next reply is generated from."""
        text = self.render(chat, tools, thinking, add_generation_prompt=True)
        skip = "" if thinking else self._past_thought[bool(tools)]
        closes_nothing = skip.lstrip().startswith("</") and not text.rstrip().endswith("<think>")
        return text if closes_nothing else text + skip

    def split(self, chat: Chat, tools: Chat | None) -> tuple[str, str]:
        """Return the prompt from which the last message would be served, and that message's text.

        Thinking is on if the message has reasoning that the template can show.
        """
        *history, reply = chat
        if self.can_think and (inline := _INLINE_THOUGHT.fullmatch(reply["content"])):
            reply = reply | {"reasoning_content": inline[1].strip(), "content": inline[2]}
        if reply.get("reasoning_content") and "reasoning" not in self.lost(
            [*history, reply], tools
        ):
            return self._split(history, reply, tools, thinking=True)
        return self._split(history, reply | {"reasoning_content": ""}, tools, thinking=False)

    def lost(self, chat: Chat, tools: Chat | None) -> set[str]:
        """Name the kinds of content that the template would leave out of this conversation.

        They are `text`, `tool_calls`, `tool_results`, `tools` and `reasoning`.
        """
        return self._lost_from_shape(json.dumps(marked(chat)), bool(tools))

    def require_whole(self, chat: Chat, tools: Chat | None) -> set[str]:
        """Raise if the template would lose what was said or done. Return what else is `lost`."""
        lost = self.lost(chat, tools)
        for kind in ("tool_calls", "tool_results", "text"):
            if kind in lost:
                raise UnusableError(f"template_drops_{kind}")
        return lost

    def refuse_control_tokens(self, chat: Chat, tools: Chat | None) -> None:
        """Raise if any text holds a special token, with which it could forge a turn."""
        if self.control_tokens.search(json.dumps([chat, tools], ensure_ascii=False)):
            raise UnusableError("control_token_in_text")

    @cached_property
    def can_think(self) -> bool:
        probes = ([QUESTION, reply | THOUGHT] for reply in (ANSWER, CALLS))
        with suppress(UnusableError):
            return any("reasoning" not in self.lost(probe, [TOOL]) for probe in probes)
        return False

    def _lost_from_shape(self, shape: str, has_tools: bool) -> set[str]:
        chat, markers = json.loads(shape)
        *history, last = chat
        tools = [TOOL] if has_tools else None
        if last["role"] == "assistant":
            text = "".join(self._split(history, last, tools, "reasoning_content" in last))
        else:
            text = self.render(chat, tools, False, add_generation_prompt=True)
        if tools:
            markers[TOOL["function"]["description"]] = "tools"
        return {kind for marker, kind in markers.items() if marker not in text}

    def _split(
        self, history: Chat, reply: Json, tools: Chat | None, thinking: bool
    ) -> tuple[str, str]:
        prompt = self.prompt(history, tools, thinking)
        whole = self.render([*history, reply], tools, thinking)
        if whole.startswith(prompt):
            return prompt, whole.removeprefix(prompt)
        # The template writes the earlier turns otherwise once a reply follows, or it opens a
        # thought only in the prompt. So find the reply by where the last of those turns ends.
        opening, text = self._tails(history, reply, tools, thinking)
        if opening.strip() == "<think>" and thinking:
            closing = "" if text.startswith("</think>") else _END_OF_THOUGHT
            text = reply["reasoning_content"] + closing + text
        elif not opening:
            text = text.removeprefix("" if thinking else self._past_thought[bool(tools)])
        elif thinking or opening != self._tails([QUESTION], ANSWER, None, False)[0]:
            raise UnusableError("template_rewrites_prompt")
        return prompt, text

    def _tails(
        self, history: Chat, reply: Json, tools: Chat | None, thinking: bool
    ) -> tuple[str, str]:
        """Return how the generation prompt and the rendered reply go on from where they part."""
        marker = "Zq0endZq"
        history = [*history[:-1], history[-1] | {"content": marker}]
        prompt = self.render(history, tools, thinking, add_generation_prompt=True)
        whole = self.render([*history, reply], tools, thinking)
        if marker not in prompt or marker not in whole:
            raise UnusableError("template_rewrites_prompt")
        prompt, whole = prompt.rpartition(marker)[2], whole.rpartition(marker)[2]
        shared = commonprefix([prompt, whole])
        if shared != prompt:
            shared = re.sub(r"<[^<>]*$", "", shared)  # two different tags begin alike
        return prompt.removeprefix(shared), whole.removeprefix(shared)

    @cached_property
    def _past_thought(self) -> dict[bool, str]:
        """What to add to a prompt so that the model answers at once, with and without tools.

        This turns thinking off in a template with no switch, and keeps an empty thought out of
        the loss.
        """
        with suppress(UnusableError):
            opening, answer = self._tails([QUESTION], ANSWER, None, False)
            if opening.strip() == "<think>":
                return dict.fromkeys([False, True], _END_OF_THOUGHT)
            lead = answer.partition(ANSWER["content"])[0]
            if lead.strip() and self._shows([QUESTION, ANSWER | THOUGHT], *THOUGHT.values()):
                calls = self.writes_calls and self._tails([QUESTION], CALLS, [TOOL], False)[1]
                return {False: lead, True: lead if not calls or calls.startswith(lead) else ""}
        return dict.fromkeys([False, True], "")

    def _find_form_of_calls(self) -> bool:
        """Find the form in which the template writes a call's arguments, if it has one."""
        [[key, value], *_] = json.loads(CALLS["tool_calls"][0]["function"]["arguments"]).items()
        garbled = (str({key: value})[:-1], f'\\"{key}\\"')  # as Python prints it, or encoded twice
        for self._short_ids, self._arguments_as_text in product([False, True], repeat=2):
            with suppress(UnusableError):
                text = self.render([QUESTION, CALLS], [TOOL], False)
                if value in text and not any(form in text for form in garbled):
                    return True
        self._short_ids = self._arguments_as_text = False
        return False

    def _shows(self, chat: Chat, marker: str) -> bool:
        with suppress(UnusableError):
            return marker in self.render(chat, None, True, chat[-1]["role"] != "assistant")
        return False

    def _adapted(self, chat: Chat) -> Chat:
        if self._merges_system and [turn["role"] for turn in chat[:2]] == ["system", "user"]:
            system, user, *rest = chat
            chat = [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest]
        adapted, names = [], dict[str, str]()
        for message in chat:
            turn = {"role": message["role"], "content": message["content"]}
            if self._content_as_parts:
                turn["content"] = [{"type": "text", "text": message["content"]}]
            if reasoning := message.get("reasoning_content"):
                turn |= dict.fromkeys(_REASONING_FIELDS, reasoning)
            if calls := message.get("tool_calls"):
                names |= {call["id"]: call["function"]["name"] for call in calls}
                turn["tool_calls"] = list(map(self._adapted_call, calls))
            if (call_id := message.get("tool_call_id", "")) in names:
                turn |= {"tool_call_id": self._adapted_id(call_id), "name": names[call_id]}
            adapted.append(turn)
        return adapted

    def _adapted_call(self, call: Json) -> Json:
        arguments = json.loads(call["function"]["arguments"] or "{}")
        if self._arguments_as_text:
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": call["function"]["name"], "arguments": arguments}
        return {"id": self._adapted_id(call["id"]), "type": "function", "function": function}

    def _adapted_id(self, call_id: str) -> str:
        """Some templates take only ids of nine letters and digits."""
        if self._short_ids and not (len(call_id) == 9 and call_id.isalnum()):
            return hashlib.sha256(call_id.encode()).hexdigest()[:9]
        return call_id


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(str.strip, tokens), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "$^.")


def _in_usual_order(schema: Any, first: Iterable[Any] = ()) -> Any:
    """Order a tool's keys in one way, since a stored tool has lost the order of its request."""
    if isinstance(schema, list):
        return list(map(_in_usual_order, schema))
    if not isinstance(schema, dict):
        return schema
    required = schema["required"] if isinstance(schema.get("required"), list) else []
    keys = [key for key in [*(first or _SCHEMA_ORDER), *sorted(schema)] if key in schema]
    return {
        key: _in_usual_order(schema[key], required if key == "properties" else ()) for key in keys
    }
