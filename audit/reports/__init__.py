"""Reports, each one self-contained page. Whatever they quote is escaped."""

from pathlib import Path
from typing import Any

REPORT = "report.html"


def write_report(name: str, folder: Path, **values: Any) -> None:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    page = environment.get_template(f"{name}.jinja").render(values)
    (folder / REPORT).write_text(page, encoding="utf-8")
