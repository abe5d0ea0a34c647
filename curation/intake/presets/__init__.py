"""Mappings for the exports of known tools and data sets, in the TOML files beside this module.

A preset is a source's settings, with `has` and `when` to recognize a row by.
"""

import tomllib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from headwater.curation.intake.paths import search
from headwater.curation.intake.rows import Fields, fold


@dataclass(frozen=True)
class Preset:
    name: str
    has: frozenset[str]  # the fields that every such row has
    when: str | None  # an expression that is true of it
    settings: dict[str, Any]


@cache
def presets() -> dict[str, Preset]:
    found = {}
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        for name, table in tomllib.loads(path.read_text("utf-8")).items():
            has, when = frozenset(map(fold, table.pop("has"))), table.pop("when", None)
            found[name] = Preset(name, has, when, table)
    return found


@lru_cache(256)
def presets_for(names: tuple[str, ...]) -> list[Preset]:
    """List the presets that rows with these fields may fit, the most specific first."""
    fitting = (preset for preset in presets().values() if preset.has.issubset(names))
    return sorted(fitting, key=lambda preset: -len(preset.has))


def preset_of(row: Fields) -> Preset | None:
    candidates = presets_for(tuple(row))
    return next((p for p in candidates if not p.when or search(p.when, row)), None)
