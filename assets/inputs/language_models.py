"""Open the language models that the settings name."""

from headwater.models.language.access import LanguageModels
from headwater.steps.contract import Context


def language_models(context: Context) -> LanguageModels:
    return LanguageModels(context.settings, context.workspace.folder, context.workspace.cache)
