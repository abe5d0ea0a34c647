"""Find a Hugging Face model by name or folder, and identify it by its content."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.storage.cache import Cache

# The files that are downloaded and hashed. Pickles and code are never among them.
_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


@dataclass(frozen=True)
class ModelFiles:
    """A pretrained model's folder on this machine, and where it came from."""

    setting: str  # the setting that named it, for messages
    reference: str  # how to load it elsewhere: a name on the Hub, or an absolute folder
    revision: str | None
    folder: Path

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle by name, since another machine keeps its downloads in another folder."""
        return locate, (self.reference, self.setting, Path(), self.revision, True)

    def identity(self, cache: Cache) -> str:
        """Return a hash of the model's files."""
        files = {file for pattern in _PATTERNS for file in self.folder.glob(pattern)}
        return digest({file.name: cache.digest_file(file) for file in files})

    def count_weights(self) -> int:
        """Count the floats that the files' headers list. Other tensors are masks, not weights."""
        total = 0
        for path in self.folder.glob("*.safetensors"):
            with safe_open(path, "numpy") as file:
                tensors = map(file.get_slice, file.keys())
                total += sum(math.prod(t.get_shape()) for t in tensors if "F" in t.get_dtype())
        return total


def locate(
    name: str, setting: str, project: Path, revision: str | None = None, download: bool = False
) -> ModelFiles:
    """Find a model in a folder or on the Hub. A downloaded one is used without asking the Hub."""
    folder = project / Path(name).expanduser()
    if folder.is_dir():
        files = ModelFiles(setting, str(folder.resolve()), None, folder)
    elif name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"{setting} names the folder {name}, which does not exist. Correct it.")
    else:
        folder = _from_hub(name, setting, revision, download)
        files = ModelFiles(setting, name, folder.name, folder)
    if not _is_complete(folder):
        raise InputError(
            f"{setting} names {name}, which lacks config.json or safetensors weights. Save the"
            " model with save_pretrained(); Headwater does not load pickled weights."
        )
    return files


class NotDownloadedError(InputError):
    """The model is not on this machine yet."""


def _is_complete(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(folder.glob("*.safetensors"))


def _from_hub(name: str, setting: str, revision: str | None, download: bool) -> Path:
    import huggingface_hub as hub

    def snapshot(offline: bool) -> Path:
        options = {"allow_patterns": _PATTERNS, "ignore_patterns": ["*/*"], "revision": revision}
        return Path(hub.snapshot_download(name, local_files_only=offline, **options))  # type: ignore[call-overload]

    with suppress(OSError, ValueError):
        if _is_complete(folder := snapshot(offline=True)) and any(folder.glob("tokenizer*")):
            return folder
    if not download:
        raise NotDownloadedError(f"{setting} names {name}, which has not been downloaded yet.")
    try:
        return snapshot(offline=False)
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        raise InputError(
            f"{setting} names {name}, which is not a local folder and could not be downloaded from"
            f" Hugging Face ({type(error).__name__}). Check the name and the connection; a gated"
            " model needs HF_TOKEN."
        ) from None
