"""Open the language model that a setting names."""

from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from headwater.compute.protocols import LanguageModel
from headwater.errors import InputError
from headwater.models.hub import NotDownloadedError, locate
from headwater.settings.language_models import ModelAccess
from headwater.settings.schema import Settings
from headwater.storage.cache import Cache

_VERSION = 2  # raise it when models are asked or read differently, so that their steps rerun


class LanguageModels:
    def __init__(self, settings: Settings, folder: Path, cache: Cache) -> None:
        self._settings, self._folder, self._cache = settings, folder, cache

    def prepare(self, name: str, setting: str, *, minimized: bool) -> None:
        """Download a local model, or refuse a remote one for text that is not `minimized`."""
        access = self._access(name)
        if access.url is None:
            locate(access.model, setting, self._folder, download=True)
        elif not (minimized or access.send_unminimized or _is_loopback(access.url)):
            raise InputError(
                f"{setting} would send text that has not been minimized to another machine. Use a"
                f" local model, or allow it with language_models.{name}.send_unminimized = true."
            )

    def open(self, name: str, setting: str, *, minimized: bool) -> LanguageModel:
        self.prepare(name, setting, minimized=minimized)
        access = self._access(name)
        if access.url is None:
            from headwater.models.language.local import LocalModel
            from headwater.models.loading import choose_device
            from headwater.models.policy.causal_model import CausalModel

            files = locate(access.model, setting, self._folder)
            device = choose_device(self._settings.device)
            return LocalModel(name, CausalModel(files, device, self._cache))
        from headwater.models.language.endpoint import Endpoint

        return Endpoint(name, access, self._cache, use_proxies=not _is_loopback(access.url))

    def identity(self, name: str, setting: str) -> str | None:
        """Identify the model quickly, without downloading. None if it is not downloaded yet."""
        access = self._access(name)
        if access.url:
            return f"{access.model} at {access.url}, v{_VERSION}"
        try:
            files = locate(access.model, setting, self._folder)
        except NotDownloadedError:
            return None
        return f"{files.identity(self._cache)}, v{_VERSION}"

    def _access(self, name: str) -> ModelAccess:
        return self._settings.language_models.get(name) or ModelAccess(model=name)


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
