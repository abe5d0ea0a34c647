"""Reports, each one self-contained page. Whatever they quote is escaped."""

from pathlib import Path
from typing import Any

from headwater.store import REPORT

FINDINGS = "findings.json"


def render(template: str, /, **values: Any) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template(f"{template}.jinja").render(values)


def write_report(name: str, folder: Path, **values: Any) -> None:
    (folder / REPORT).write_text(render(name, **values), encoding="utf-8")
