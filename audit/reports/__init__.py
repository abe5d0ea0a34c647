"""Render reports, each as one self-contained page. Whatever they quote is escaped."""

from __future__ import annotations

import html
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.storage.store import REPORT, UNQUOTED

if TYPE_CHECKING:
    from jinja2 import Environment

NOT_DECLARED = "not declared"

_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])")  # within a word, `_` is plain


def render(template: str, folder: Path | None = None, /, **values: Any) -> str:
    """Render a template from `folder` or, failing that, from the shared templates.

    A name like `model_card.md` gives Markdown, and any other name HTML.
    """
    environment = _environment(folder, is_markdown=template.endswith(".md"))
    return environment.get_template(f"{template}.jinja").render(values)


@cache
def _environment(folder: Path | None, is_markdown: bool) -> Environment:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader([path for path in (folder, Path(__file__).parent) if path]),
        undefined=StrictUndefined,
        autoescape=not is_markdown,
        finalize=_escape_markdown if is_markdown else None,
        trim_blocks=is_markdown,
        lstrip_blocks=is_markdown,
        keep_trailing_newline=is_markdown,
    )
    environment.filters["number"] = "{:,.0f}".format
    environment.filters["declared"] = lambda value: value or NOT_DECLARED
    return environment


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
