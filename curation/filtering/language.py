"""Detect the language of each text, or give None where it is unclear."""

from functools import cache
from typing import Any

import polars as pl

from headwater.errors import InputError

_MIN_PROBABILITY = 0.95
_MIN_BYTES = 30  # below this, any guess is a poor one
_SAMPLE = 2000  # characters


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def require_known(languages: list[str], setting: str) -> None:
    if unknown := set(languages) - set(_identifier().nb_classes):
        raise InputError(
            f'{setting} has the unknown code {min(unknown)!r}. Use codes such as "en".'
        )


def language_of(text: str) -> str | None:
    language, probability = _identifier().classify(text[:_SAMPLE])
    is_clear = probability >= _MIN_PROBABILITY and len(text.encode()) >= _MIN_BYTES
    return language if is_clear else None


def detect_languages(texts: pl.Series) -> pl.Series:
    return pl.Series("language", map(language_of, texts), pl.String)
