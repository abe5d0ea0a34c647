"""Write to a terminal, so that no file name or row can act as markup or a control sequence."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

Json = Mapping[str, Any]

# Control characters but for tab and newline, marks that reorder text, and undecodable bytes.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

COLOURS = {
    **dict.fromkeys(["fresh", "passed", "promoted", "unchanged", "preferred"], "green"),
    **dict.fromkeys(["stale", "warning", "inconclusive", "open"], "yellow"),
    **dict.fromkeys(["overridden", "rolled back"], "yellow"),
    **dict.fromkeys(["blocked", "failed", "held", "disliked", "suspended"], "red"),
}


class HarmlessFormatter(logging.Formatter):
    """Formats log lines for a terminal, with control characters escaped."""

    def format(self, record: logging.LogRecord) -> str:
        return harmless(super().format(record))


def say(text: str = "", style: str | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(harmless(text), style=style, soft_wrap=True)


def printable(text: str, width: int = 130) -> str:
    """Shorten text to one line of at most `width` characters, none of them a control character."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def table(headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print a table. A header that starts with `>` marks a right-aligned column of numbers."""
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=bool(headers))
    for header in headers:
        justify = "right" if header.startswith(">") else "left"
        grid.add_column(Text(harmless(header.lstrip(">"))), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        cells = ("" if v is None else f"{v:,}" if isinstance(v, int) else str(v) for v in row)
        grid.add_row(*(Text(harmless(cell), COLOURS.get(cell, "")) for cell in cells))
    console = Console()
    if not console.is_terminal:
        console.width = 160
    console.print(grid)
    say()


def harmless(text: str) -> str:
    r"""Escape the characters that would control a terminal, such as ESC as `\x1b`."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def interval(metrics: Json, name: str) -> str:
    """Format a metric and its confidence interval, without decimals if it is a count."""
    value, low, high = (metrics[name + suffix] for suffix in ("", "_low", "_high"))
    if all(float(number).is_integer() and number > 1 for number in (value, high)):
        return f"{value:.0f} ({low:.0f} to {high:.0f})"
    return f"{value:.3f} ({low:.2f} to {high:.2f})"
