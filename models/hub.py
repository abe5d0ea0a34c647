"""Find a Hugging Face model by name or folder, and identify it by its content."""

import json
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.progress import log
from headwater.storage.cache import Cache

# The files that are downloaded and hashed. Pickles and code are never among them.
_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_POOLING = "1_Pooling/config.json"  # where sentence-transformers keeps it
_SECOND_COPY = "consolidated*"  # Mistral publishes its weights in its own layout too


@dataclass(frozen=True)
class ModelFiles:
    """A pretrained model's folder on this machine, and where it came from."""

    setting: str  # the setting that named it, for messages
    reference: str  # how to load it elsewhere: a name on the Hub, or an absolute folder
    revision: str | None
    folder: Path
    four_bit: bool = False  # its linear layers are quantized as they are loaded

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle by name, since another machine keeps its downloads in another folder."""
        return locate, (self.reference, self.setting, Path(), self.revision, True, self.four_bit)

    def read_json(self, name: str) -> Any:
        """Parse one of the model's files. A missing one counts as empty."""
        path = self.folder / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError:
            raise InputError(f"{self.setting}: {path} is not JSON. Restore the file.") from None

    def stop_tokens(self) -> list[int]:
        """Return the end-of-sequence tokens that the model's publisher declared."""
        declared = self.read_json("generation_config.json").get("eos_token_id")
        return [declared] if isinstance(declared, int) else declared or []

    def files(self) -> set[Path]:
        return {file for pattern in _PATTERNS for file in self.folder.glob(pattern)}

    def identity(self, cache: Cache) -> str:
        """Return a hash of the model's files."""
        return digest({file.name: cache.digest_file(file) for file in self.files()})

    def count_weights(self) -> int:
        return self._floats_by_type().total()

    def number_type(self) -> str:
        """Return the type of most of the weights, as safetensors names it, such as `BF16`."""
        return self._floats_by_type().most_common(1)[0][0]

    def pooling(self) -> str:
        """Return how a sentence encoder pools its tokens: `mean`, `cls`, `max` or `lasttoken`."""
        config = self.read_json(_POOLING)
        flags = [name for name, on in config.items() if name.startswith("pooling_mode_") and on]
        modes = [name.split("_")[2] for name in flags] or [config.get("pooling_mode", "mean")]
        if modes not in (["mean"], ["cls"], ["max"], ["lasttoken"]):
            raise InputError(f"{self.setting} pools its tokens in an unknown way. Choose another.")
        return str(modes[0])

    def _floats_by_type(self) -> Counter[str]:
        """Count the floats that the files' headers list. Other tensors are masks, not weights."""
        counts = Counter[str]()
        for path in self.folder.glob("*.safetensors"):
            if path.match(_SECOND_COPY):
                continue
            with safe_open(path, "numpy") as file:
                for tensor in map(file.get_slice, file.keys()):
                    if "F" in tensor.get_dtype():
                        counts[tensor.get_dtype()] += math.prod(tensor.get_shape())
        return counts


def locate(
    name: str,
    setting: str,
    project: Path,
    revision: str | None = None,
    download: bool = False,
    four_bit: bool = False,
) -> ModelFiles:
    """Find a model in a folder or on the Hub. A downloaded one is used without asking the Hub."""
    folder = project / Path(name).expanduser()
    if folder.is_dir():
        files = ModelFiles(setting, str(folder.resolve()), None, folder, four_bit)
    elif name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"{setting} names the folder {name}, which does not exist. Correct it.")
    else:
        folder = _from_hub(name, setting, revision, download)
        files = ModelFiles(setting, name, folder.name, folder, four_bit)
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
        # Fetching the configuration first refuses what is no model before its weights come, and
        # names a commit that a mirror really holds.
        config = hub.hf_hub_download(
            name, "config.json", revision=revision, local_files_only=offline
        )
        folder = Path(
            hub.snapshot_download(
                name,
                revision=Path(config).parent.name,
                local_files_only=offline,
                allow_patterns=_PATTERNS,
                ignore_patterns=["*/*", _SECOND_COPY],
            )
        )
        if download and (folder / "modules.json").exists() and not (folder / _POOLING).exists():
            try:
                hub.hf_hub_download(name, _POOLING, revision=folder.name)
            except Exception:  # offline, with a copy that was downloaded without this file
                log.warning(f"{setting}: cannot fetch {_POOLING}, so tokens are pooled by mean.")
        return folder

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
