"""Render reports, each as one self-contained page. Whatever they quote is escaped."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.storage.store import REPORT, UNQUOTED

if TYPE_CHECKING:
    from jinja2 import Environment

NOT_DECLARED = "not declared"

_KINDS = {
    "chat": "conversation",
    "episode": "agent session",
    "pair": "comparison",
    "rating": "rating",
}
_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])")  # within a word, `_` is plain


def render(template: str, folder: Path | None = None, /, **values: Any) -> str:
    """Render a template from `folder` or, failing that, from the shared templates.

    A name like `model_card.md` gives Markdown, `letter.txt` plain text, and any other name HTML.
    """
    environment = _environment(folder, Path(template).suffix)
    return environment.get_template(f"{template}.jinja").render(values)


@cache
def _environment(folder: Path | None, suffix: str) -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    is_text = suffix in (".md", ".txt")
    environment = Environment(
        loader=FileSystemLoader([path for path in (folder, Path(__file__).parent) if path]),
        undefined=StrictUndefined,
        autoescape=not is_text,
        finalize=_escape_markdown if suffix == ".md" else None,
        trim_blocks=is_text,
        lstrip_blocks=is_text,
        keep_trailing_newline=is_text,
    )
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["declared"] = lambda value: value or NOT_DECLARED
    environment.filters["day"] = _spell_day
    environment.globals["contents"] = _describe_contents
    return environment


def _spell_day(iso_time: str) -> str:
    day = date.fromisoformat(iso_time[:10])
    return f"{day.day} {day:%B %Y}"


def _describe_contents(request: Mapping[str, Any]) -> str:
    """Say what an erased request held, such as "1 conversation (13 messages)"."""

    def count(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    contents = request.get("contents", {})
    counts = {noun: contents.get(kind, 0) for kind, noun in _KINDS.items()}
    counts["record"] = request["rows"] - sum(counts.values())
    listed = " and ".join(count(number, noun) for noun, number in counts.items() if number > 0)
    messages = contents.get("messages")
    return f"{listed} ({count(messages, 'message')})" if messages else listed


def _escape_markdown(value: Any) -> str:
    line = html.escape(re.sub(r"\s+", " ", str(value)), quote=False)
    return _MARKUP.sub(lambda match: f"\\{match[0]}", line)


def body_of(folder: Path, quoted: bool = False) -> tuple[str, str]:
    """Return a stored report's title and body as HTML, by default without the text it quotes."""
    is_withheld = not quoted and (folder / UNQUOTED).exists()
    page = (folder / (UNQUOTED if is_withheld else REPORT)).read_text("utf-8")
    match = re.search(r"<h1>[^:]*: (.*?)</h1>.*?<main>(.*)</main>", page, re.DOTALL)
    assert match is not None
    return match[1], match[2]
