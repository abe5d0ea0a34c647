"""Reports, each one self-contained page. Whatever they quote is escaped."""

import html
import re
from pathlib import Path
from typing import Any

from headwater.storage.store import REPORT, UNQUOTED

NOT_DECLARED = "not declared"

_MARKUP = re.compile(r"[\\`*\[\]|~#]|(?<![^\W_])_|_(?![^\W_])")  # within a word, `_` is plain


def render(template: str, folder: Path | None = None, /, **values: Any) -> str:
    """A template named like `model_card.md` gives Markdown, and any other HTML.

    It is looked for in `folder`, and then among the shared templates.
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    is_markdown = template.endswith(".md")
    environment = Environment(
        loader=FileSystemLoader([path for path in (folder, Path(__file__).parent) if path]),
        undefined=StrictUndefined,
        autoescape=not is_markdown,
        finalize=_as_markdown if is_markdown else None,
        trim_blocks=is_markdown,
        lstrip_blocks=is_markdown,
        keep_trailing_newline=is_markdown,
    )
    environment.filters |= {"number": "{:,.0f}".format, "declared": lambda own: own or NOT_DECLARED}
    return environment.get_template(f"{template}.jinja").render(values)


def _as_markdown(value: Any) -> str:
    line = html.escape(re.sub(r"\s+", " ", str(value)), quote=False)
    return _MARKUP.sub(lambda found: f"\\{found[0]}", line)


def body_of(folder: Path) -> tuple[str, str]:
    """A stored report's title and content, as HTML, without whatever it quotes."""
    page = (folder / (UNQUOTED if (folder / UNQUOTED).exists() else REPORT)).read_text("utf-8")
    found = re.search(r"<h1>[^:]*: (.*?)</h1>\s*<main>(.*)</main>", page, re.DOTALL)
    assert found is not None
    return found[1], found[2]
