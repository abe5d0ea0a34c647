"""Find a Hugging Face model by name or folder, and identify it by its content."""

import math
from dataclasses import dataclass
from pathlib import Path

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.storage.cache import Cache

# No pickles and no code.
_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


@dataclass(frozen=True)
class ModelFiles:
    setting: str  # the setting that named it, for messages
    reference: str  # how to load it elsewhere: a name on the Hub, or an absolute folder
    revision: str | None
    folder: Path

    def __reduce__(self) -> tuple[object, ...]:
        """Another machine keeps its downloads in another place."""
        return locate, (self.reference, self.setting, Path(), self.revision, True)

    def identity(self, cache: Cache) -> str:
        files = {file for pattern in _PATTERNS for file in self.folder.glob(pattern)}
        return digest({file.name: cache.digest_file(file) for file in files})

    def count_weights(self) -> int:
        """From the files' headers alone. Some also hold masks, which are no floats."""
        from safetensors import safe_open

        total = 0
        for path in self.folder.glob("*.safetensors"):
            with safe_open(path, "numpy") as file:
                names = file.keys()
                floats = (own for own in map(file.get_slice, names) if "F" in own.get_dtype())
                total += sum(math.prod(own.get_shape()) for own in floats)
        return total


def locate(
    name: str, setting: str, project: Path, revision: str | None = None, download: bool = False
) -> ModelFiles:
    """A model that is already on this machine is used as it is, without asking the Hub."""
    folder = project / Path(name).expanduser()
    if folder.is_dir():
        found = ModelFiles(setting, str(folder.resolve()), None, folder)
    elif name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"{setting} names the folder {name}, which does not exist. Correct it.")
    else:
        folder = _from_hub(name, setting, revision, download)
        found = ModelFiles(setting, name, folder.name, folder)
    if not _is_complete(folder):
        raise InputError(
            f"{setting} names {name}, which lacks config.json or safetensors weights. Save the"
            " model with save_pretrained(); Headwater does not load pickled weights."
        )
    return found


class NotDownloadedError(InputError):
    """The model is not on this machine yet."""


def _is_complete(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(folder.glob("*.safetensors"))


def _from_hub(name: str, setting: str, revision: str | None, download: bool) -> Path:
    import huggingface_hub as hub

    def snapshot(offline: bool) -> Path:
        options = {"allow_patterns": _PATTERNS, "ignore_patterns": ["*/*"], "revision": revision}
        return Path(hub.snapshot_download(name, local_files_only=offline, **options))  # type: ignore[call-overload]

    try:
        if _is_complete(folder := snapshot(offline=True)) and any(folder.glob("tokenizer*")):
            return folder
    except (OSError, ValueError):
        pass
    if not download:
        raise NotDownloadedError(f"{setting} names {name}, which has not been downloaded yet.")
    try:
        return snapshot(offline=False)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise InputError(
            f"{setting} names {name}, which is no folder here and could not be downloaded from"
            f" Hugging Face ({type(error).__name__}). Check the name and the connection; a gated"
            " model needs HF_TOKEN."
        ) from None
