"""Choose the files to train on among a Hugging Face data set's configurations and splits.

They are told apart as the Hub does it: by the `configs` of the data set's card, or else by name.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from headwater.errors import InputError

CARD = "README.md"

Role = Literal["train", "held out", None]

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|training|validation|valid|val|dev|test|testing|eval|evaluation)(?![a-z])"
)
_SHARD_NUMBER = re.compile(r"\d+-of-\d+.*|(?<![A-Za-z\d])\d+|(?<=train)\d+")
_CHOICES_SHOWN = 8


@dataclass(frozen=True)
class Split:
    pattern: str  # what a user adds to the address to choose it
    role: Role
    files: frozenset[str]
    is_default: bool = False  # it belongs to the card's default configuration


def training_files(root: str, pattern: str, names: Sequence[str], card: Path) -> list[str]:
    """Return those of `names` that the address `root/pattern` means, or raise with the choices.

    A bare address or a folder means one training split. A wildcard may take several. A test or
    validation split is taken only where the pattern names it and nothing else.
    """
    splits = _declared_splits(root, card, names)
    if pattern or not splits:
        declared = {name for split in splits for name in split.files}
        splits += _splits_by_name([name for name in names if name not in declared])
    else:
        splits = [split for split in splits if split.is_default] or splits
    usable = [split for split in splits if split.role != "held out"]
    if not names or pattern in names or (not usable and _role_of(pattern) == "held out"):
        return list(names)
    if usable and glob.has_magic(pattern):
        return sorted({name for split in usable for name in split.files})
    training = [split for split in usable if split.role == "train"]
    if not training and usable == splits:
        training = usable
    if len({split.files for split in training}) == 1:
        return sorted(training[0].files)
    choices = sorted({f"{root}/{split.pattern}" for split in training or splits})
    raise InputError(
        f"{root} has {'several splits' if training else 'no split'} meant for training. Name one"
        f" or more in the source's path: {', '.join(choices[:_CHOICES_SHOWN])}"
        + (f" and {len(choices) - _CHOICES_SHOWN} more" if choices[_CHOICES_SHOWN:] else "")
    )


def _role_of(name: str) -> Role:
    """Read a split's role from the last split word in its name: `human_eval/train` trains."""
    if not (words := _SPLIT_WORD.findall(name.lower())):
        return None
    return "train" if words[-1].startswith("train") else "held out"


def _splits_by_name(names: Sequence[str]) -> list[Split]:
    """Group files that differ only in a shard number, or that share a folder and name no split."""
    groups: dict[tuple[str, Role], set[str]] = defaultdict(set)
    for name in names:
        path = PurePosixPath(name)
        shards = _SHARD_NUMBER.sub("*", path.name) if _role_of(path.name) else "*"
        groups[str(path.with_name(shards)), _role_of(name)].add(name)
    return [Split(pattern, role, frozenset(files)) for (pattern, role), files in groups.items()]


def _declared_splits(root: str, card: Path, names: Sequence[str]) -> list[Split]:
    import yaml
    from huggingface_hub.repocard import metadata_load

    try:
        configs = (metadata_load(card) or {}).get("configs") if card.is_file() else None
        # Old cards list only their configurations' names.
        tables = [config for config in configs or [] if isinstance(config, dict)]
        return [split for config in tables for split in _splits_of(config, names) if split.files]
    except (yaml.YAMLError, ValueError, KeyError, TypeError):
        raise InputError(
            f"The card of {root} cannot be read, so its splits are unknown. Download the files"
            " that you mean, and put those in the source's path."
        ) from None


def _splits_of(config: dict[str, Any], names: Sequence[str]) -> Iterator[Split]:
    """Yield the splits of one entry in a card's `configs`."""
    folder = PurePosixPath(config.get("data_dir", ""))
    is_default = bool(config.get("default")) or config.get("config_name") == "default"
    declared = _as_list(config.get("data_files", []))
    if not declared:
        inside = [name for name in names if PurePosixPath(name).is_relative_to(folder)]
        yield from (replace(split, is_default=is_default) for split in _splits_by_name(inside))
    elif isinstance(declared[0], str):
        declared = [{"split": "train", "path": declared}]
    for split in declared:
        patterns = [str(folder / path).replace("**/", "*") for path in _as_list(split["path"])]
        files = frozenset(name for name in names if any(fnmatchcase(name, p) for p in patterns))
        yield Split(patterns[0], _role_of(str(split["split"])), files, is_default)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
