"""Fetch data sets from Hugging Face, named as hf://datasets/OWNER/NAME[@REVISION][/PATTERN]."""

import re
from pathlib import Path
from urllib.parse import unquote

from headwater.curation.intake.remote.hub_splits import CARD, training_files
from headwater.errors import InputError
from headwater.progress import log

PREFIX = "hf://"
_ADDRESS = re.compile(
    r"hf://(?:datasets/)?(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert/[\w.-]+|pr/\d+)|[^/]+))?(?:/(?P<pattern>.*))?"
)
_DATA_FILES = ["*.parquet", "*.jsonl*", "*.json", "*.json.gz", "*.csv*", "*.tsv*"]
_NOT_DATA = ["dataset_info*.json", "*/dataset_info*.json"]


def hub_files(address: str, download: bool) -> dict[str, Path]:
    """Return the files to train on, by address. Without `download`, only cached ones."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

    if not (parts := _ADDRESS.fullmatch(address)):
        raise InputError(f"{address} is not a data set's address. Write hf://datasets/OWNER/NAME.")
    pattern = (parts["pattern"] or "").rstrip("/")
    allowed = [pattern, *(f"{pattern}/{name}" for name in _DATA_FILES)] if pattern else _DATA_FILES
    try:
        downloaded = snapshot_download(
            parts["repo"],
            repo_type="dataset",
            revision=parts["revision"] and unquote(parts["revision"]),
            allow_patterns=[*allowed, CARD],
            ignore_patterns=_NOT_DATA,
            local_files_only=not download,
        )
    except Exception as error:  # the client raises its own errors and those of its HTTP library
        if not download:
            return {}
        raise InputError(
            f"{address} could not be downloaded from Hugging Face ({type(error).__name__})."
            " Check the name and the connection; a gated data set needs HF_TOKEN."
        ) from None
    folder = Path(downloaded)
    names = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    names = sorted(filter_repo_objects(names, allow_patterns=allowed, ignore_patterns=_NOT_DATA))
    root = address.removesuffix(parts["pattern"] or "").rstrip("/")
    wanted = training_files(root, pattern, names, folder / CARD)
    if download and len(wanted) < len(names):
        log.info(f"{address}: leaving out {len(names) - len(wanted):,} file(s) of other splits")
    return {f"{PREFIX}datasets/{parts['repo']}/{name}": folder / name for name in wanted}
