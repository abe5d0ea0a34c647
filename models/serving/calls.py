"""Read tool calls out of a reply, in the syntax that the model's template writes them in.

The syntax is learned from a probe. Arguments are either one bracketed literal, as in JSON or a
Python call, or a run of tagged values, as in `<parameter=city>Oslo</parameter>`.
"""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from .probes import MARKER, NAMES, NUMBER_KEY, NUMBER_VALUE, TEXT_KEY, TEXT_VALUE, Chat, Json

_NAME = r"[\w.-]+"
_AS_JSON = {"True": "true", "False": "false", "None": "null", "(": "{", ")": "}"}


class CallSyntax:
    def __init__(self, one_call: str, two_calls: str) -> None:
        """Take the template's text for the probes `CALLS` and `TWO_CALLS`, without stop tokens."""
        before, _, rest = one_call.partition(TEXT_KEY)
        start, _, gap = before.rpartition(NAMES[0])
        assign, _, rest = rest.partition(TEXT_VALUE)
        between, _, rest = rest.partition(NUMBER_KEY)
        assign_number, _, ending = rest.partition(str(NUMBER_VALUE))
        quote = assign.removeprefix(assign_number)  # what opens a string
        self._tagged = None
        after_arguments = two_calls.partition(str(NUMBER_VALUE))[2].partition(TEXT_KEY)[0]
        separator = after_arguments.rpartition(NAMES[1])[0]
        if bracket := re.search(r'[{(]"?$', gap):
            # A model may write more after the name than its template does, so only the end counts.
            last = re.search(r"(<[^<>]*>|[^\s<>]+)\s*$", gap[: bracket.start()])
            after_name = (rf"[^{{(]*?{_loosely(last[1])}" if last else "") + r"(?=[{(])"
            separator, ending = separator[1:], ending[1:]  # past the closing bracket
        else:
            gap, angle, key_tag = gap.rpartition("<")
            end_tag = between.removesuffix(angle + key_tag)
            assigns = "|".join(re.escape(text) for text in (assign, assign_number))
            value = rf"(?:{assigns})(.*?){re.escape(end_tag.rstrip())}"
            self._tagged = re.compile(rf"{_loosely(angle + key_tag)}([^<>\n]+?){value}", re.DOTALL)
            separator, ending = separator.removeprefix(end_tag), ending.removeprefix(end_tag)
            after_name = _loosely(gap)
        self._first = re.compile(f"{_loosely(start)}({_NAME}){after_name}")
        self._next = re.compile(f"{_loosely(separator)}({_NAME}){after_name}")
        self._last = re.compile(_loosely(ending))
        custom = re.escape(quote) if len(quote) > 1 else "$^."
        strings = rf"""{custom}(?P<raw>.*?){custom}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
        self._tokens = re.compile(rf"{strings}|(?P<key>[\w.-]+)\s*[:=]|[\w.+-]+|\S", re.DOTALL)

    def read(self, text: str, tools: Chat | None) -> tuple[str, list[tuple[str, Json]]]:
        """Return the text around the calls, and each call's name and arguments."""
        calls, match = [], (first := self._first.search(text))
        try:
            while match:
                if self._tagged:
                    arguments, end = self._read_tagged(text, match, tools or [])
                else:
                    arguments, end = self._read_literal(text, match.end())
                calls.append((match[1], arguments))
                match = self._next.match(text, end)
        except (ValueError, SyntaxError):  # a malformed call is text
            return text, []
        if not first:
            return text, []
        last = self._last.match(text, end)
        return text[: first.start()] + (text[last.end() :] if last else ""), calls

    def _read_tagged(self, text: str, name: re.Match[str], tools: Chat) -> tuple[Json, int]:
        """Tags do not tell 7 from "7", so a value is a string if its tool's schema allows one."""
        assert self._tagged
        schemas = {tool["function"]["name"]: tool["function"].get("parameters") for tool in tools}
        properties = (schemas.get(name[1]) or {}).get("properties") or {}
        arguments, end = {}, name.end()
        while match := self._tagged.match(text, end):
            (key, written), end = match.groups(), match.end()
            arguments[key] = written
            schema = properties.get(key) or {}
            if not any("string" in s.get("type", "") for s in [schema, *schema.get("anyOf", [])]):
                with suppress(ValueError, SyntaxError):
                    value, length = self._read_literal(written, 0)
                    arguments[key] = value if length == len(written.rstrip()) else written
        return arguments, end

    def _read_literal(self, text: str, start: int) -> tuple[Any, int]:
        """Read the value at `start`, in JSON, Python or a mix, and return where it ends."""
        pieces, depth = [], 0
        for token in self._tokens.finditer(text, start):
            pieces.append(_as_json(token))
            depth += (pieces[-1] in ("{", "[")) - (pieces[-1] in ("}", "]"))
            if not depth:
                return json.loads("".join(pieces), strict=False), token.end()
        raise ValueError("the brackets never close")


def _as_json(token: re.Match[str]) -> str:
    if token["raw"] is not None:
        return json.dumps(token["raw"])
    if token["key"]:
        return json.dumps(token["key"]) + ":"
    if token[0].startswith("'"):
        return json.dumps(ast.literal_eval(token[0]))
    return _AS_JSON.get(token[0], token[0])


def _loosely(text: str) -> str:
    """Return a pattern for a probe's text, with any spacing, and any name for each marker."""
    words = (re.sub(MARKER, lambda _: _NAME, re.escape(word)) for word in text.split())
    return r"\s*" + "".join(rf"{word}\s*" for word in words)
