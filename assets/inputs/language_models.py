"""Open the language models that the settings name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headwater.models.language.access import LanguageModels
from headwater.steps.contract import Context

if TYPE_CHECKING:
    pass


def language_models(context: Context) -> LanguageModels:
    return LanguageModels(context.settings, context.workspace.folder, context.workspace.cache)
