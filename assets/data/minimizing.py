"""Build the personal-data detector and the disclosure search from the settings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.files import model_digest
from headwater.models.hub import ModelFiles, locate
from headwater.models.language.access import LanguageModels
from headwater.settings.schema import Settings
from headwater.steps.contract import Context
from headwater.storage.cache import Cache

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.minimize.detector import Detector
    from headwater.curation.minimize.search.disclosure import Searcher


def tagger_files(settings: Settings, folder: Path, download: bool = False) -> ModelFiles | None:
    if settings.minimize.detector == "rules":
        return None
    return locate(settings.minimize.tagger, "minimize.tagger", folder, download=download)


def detector_for(settings: Settings, folder: Path, cache: Cache) -> Detector:
    from headwater.curation.minimize.detector import Detector

    if (files := tagger_files(settings, folder, download=True)) is None:
        return Detector(settings.minimize, None, cache)
    from headwater.models.tagging import TokenTagger

    return Detector(settings.minimize, TokenTagger(files, settings.device, cache), cache)


def minimize_in_worker(settings: Settings, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Minimize a chunk in a worker process, which has none of the project's files."""
    from headwater.curation.minimize.stage import minimize_chunk

    return minimize_chunk(rows, detector_for(settings, Path(), Cache()), None)


def searcher_for(
    settings: Settings, folder: Path, cache: Cache, choices: Sequence[str] = ()
) -> Searcher | None:
    from headwater.curation.minimize.search.disclosure import Searcher

    if not (search := settings.minimize.search):
        return None
    access = LanguageModels(settings, folder, cache)
    models = {name: access.open(name, "minimize.search", minimized=False) for name in search.models}
    responders = [models[name] for name in dict.fromkeys([search.model, *search.compare])]
    judge = models.get(search.judge or "")
    return Searcher(search, settings.minimize.actions, responders, judge, choices)


def detection_parameters(context: Context) -> dict[str, Any]:
    """Return the detector's settings as step parameters. Its lists hold names, so are hashed."""
    settings = context.settings.minimize
    has_tagger = settings.detector != "rules"
    tagger = model_digest(context, settings.tagger, "minimize.tagger") if has_tagger else None
    lists = settings.model_dump(include={"allow", "deny", "patterns"})
    hashes = {"lists": context.workspace.key.hash("settings", lists), "tagger_sha256": tagger}
    return settings.model_dump(exclude={"search", *lists}) | hashes
