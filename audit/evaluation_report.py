"""The evaluation as one self-contained page. It quotes no rows."""

from collections.abc import Mapping
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

SCORERS = {
    "": "Candidate",
    "champion.": "Champion",
    "base.": "Base model",
    "length.": "Length alone",
}


def render_report(
    project: str, results: Mapping[str, Mapping[str, float]], versions: Mapping[str, str]
) -> str:
    source = (files("headwater.audit") / "evaluation_report.jinja").read_text(encoding="utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    return template.render(project=project, results=results, versions=versions, scorers=SCORERS)
