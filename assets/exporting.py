"""Write a stored model as a folder for other programs to load."""

import json
from pathlib import Path
from typing import Any

from headwater import __version__
from headwater.assets.inputs.checkpoints import policy_of
from headwater.ledger.entries import Build
from headwater.models.hub import locate
from headwater.progress import log
from headwater.steps.contract import Context

STAMP = "headwater.json"

_VLLM_DEFAULT_RANK = 16
_VLLM_RANKS = (32, 64, 128, 256, 320, 512)  # the larger values that --max-lora-rank takes


def write_policy(context: Context, build: Build, target: Path) -> str:
    """Write a policy as one transformers model, and return the hash of its files."""
    from headwater.models.exporting import ADAPTER, write_merged

    rank = write_merged(policy_of(context, build), target)
    write_stamp(context, build, target, adapter_rank=rank)
    if rank and rank > _VLLM_DEFAULT_RANK:
        needed = next((size for size in _VLLM_RANKS if size >= rank), None)
        advice = f"--max-lora-rank {needed}" if needed else "the merged model"
        log.warning(f"{ADAPTER}/ has rank {rank}, which is over vLLM's default. Give it {advice}.")
    written = locate(str(target.absolute()), "The export", context.workspace.folder)
    return written.identity(context.workspace.cache)


def write_stamp(context: Context, build: Build, target: Path, **facts: Any) -> None:
    """Add the model's version and its card to a folder."""
    from headwater.audit.cards import model_cards
    from headwater.audit.trace import registrations

    stamp = {"asset": build.asset, "version": build.version, "headwater": __version__}
    registered = {"registered": registrations(context, build)}
    (target / STAMP).write_text(json.dumps(stamp | registered | facts, indent=2))
    if build.model:  # an unlearned policy has no card until it is released
        (target / "README.md").write_text(model_cards(context, build)[0], "utf-8")
