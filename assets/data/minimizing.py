"""Build the personal-data detector and the disclosure search from the settings."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.files import model_digest
from headwater.hashing import Key
from headwater.models.hub import ModelFiles, locate
from headwater.models.language.access import LanguageModels
from headwater.settings.schema import Settings
from headwater.steps.contract import Context
from headwater.storage.cache import Cache

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.minimize.detector import Detector
    from headwater.curation.minimize.search.disclosure import Searcher


def tagger_files(settings: Settings, folder: Path) -> list[ModelFiles]:
    names = settings.minimize.tagger if settings.minimize.detector != "rules" else []
    return [locate(name, "minimize.tagger", folder, download=True) for name in names]


def detector_for(settings: Settings, folder: Path, cache: Cache) -> Detector:
    from headwater.curation.minimize.detector import Detector

    if not (files := tagger_files(settings, folder)):
        return Detector(settings.minimize, [], cache)
    from headwater.curation.filtering.language import require_known
    from headwater.models.tagging import TokenTagger

    if settings.minimize.languages != ["en"]:
        require_known(settings.minimize.languages, "minimize.languages")
    taggers = [TokenTagger(model, settings.device, cache) for model in files]
    return Detector(settings.minimize, taggers, cache)


def surrogate_key(context: Context) -> Key:
    """Derive the key that seeds surrogates. Workers get this one, and never the project's."""
    return Key(context.workspace.key.hash("surrogates", None).encode())


def minimize_in_worker(settings: Settings, key: Key, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Minimize a chunk in a worker process, which has none of the project's files."""
    from headwater.curation.minimize.stage import minimize_chunk

    return minimize_chunk(rows, detector_for(settings, Path(), Cache()), None, key)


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
    names = settings.tagger if settings.detector != "rules" else []
    digests = [model_digest(context, name, "minimize.tagger") for name in names]
    lists = settings.model_dump(include={"allow", "deny", "patterns"})
    hashes = {"lists": context.workspace.key.hash("settings", lists), "tagger_sha256": digests}
    return settings.model_dump(exclude={"search", *lists}) | {"policy": settings.actions} | hashes
