"""A federated site's own rows, and the processes in which sites run."""

import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headwater.assets.inputs.encoders import encoder_files
from headwater.assets.training.cases import (
    Case,
    IndexedTable,
    features_in,
    from_feedback,
    from_table,
    inputs_of,
    needs_of,
    open_table,
)
from headwater.curation.intake.rows import fold
from headwater.errors import HeadwaterError, InputError, without_text
from headwater.extras import require_extra
from headwater.methods.federated_reward.server import Ask, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings, site_source
from headwater.methods.federated_reward.site import Labelled, Site
from headwater.models.serving.columns import text_of
from headwater.models.tables import blind_plan, is_numeric
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.workspace.opening import workspace_for


@dataclass(frozen=True)
class Holdings:
    cases: list[Case]
    inputs: dict[str, Any]
    table: IndexedTable | None


def holdings_of(context: Context, settings: FederatedRewardSettings, name: str) -> Holdings:
    site, inputs = settings.sites[name], dict[str, Any](classes=settings.classes or ["bad", "good"])
    if not (site.table and settings.label):
        encoder = encoder_files(context, "federated_reward", download=True)
        inputs["encoder"] = encoder.identity(context.workspace.cache)
        return Holdings(from_feedback(context, site.source), inputs, None)
    needed = needs_of(settings, "federated_reward") | {
        "federated_reward.categorical": settings.categorical
    }
    setting = f"federated_reward.sites.{name}.table"
    table = open_table(
        context, site.table, setting, site_source(name), needed, settings.subject_field
    )
    features, categorical = features_in(table, settings), set(map(fold, settings.categorical))
    rows = list(table.rows.values())
    for column in sorted(set(features) - categorical):
        if any(text_of(row.get(column)) for row in rows) and not is_numeric(rows, column):
            raise InputError(
                f"In {site.table}, {column} is not numbers. Name it in"
                " federated_reward.categorical, or in federated_reward.ignore."
            )
    cases = from_table(context, table, features, settings.label, settings.classes)
    if rows and not cases:
        raise InputError(
            f"No row of {site.table} has a usable {settings.label}. Set federated_reward.classes."
        )
    return Holdings(cases, inputs | {"columns": blind_plan(features, categorical)}, table)


def site_of(context: Context, settings: FederatedRewardSettings, held: Holdings) -> Site:
    def labelled(held_out: bool) -> Labelled:
        own = [at for at, case in enumerate(held.cases) if case.held_out == held_out]
        return points[own], np.array([held.cases[at].label for at in own], int)

    encoder = None if held.table else encoder_files(context, "federated_reward")
    points = inputs_of(context, held.cases, held.inputs, encoder)
    return Site(labelled(False), labelled(True), held.inputs | {"width": points.shape[1]}, settings)


def take_part(context: Context, name: str, address: str | None = None) -> dict[str, Any]:
    """Serve as one site until the server is done."""
    settings = context.settings.methods.get("federated_reward")
    if not (
        isinstance(settings, FederatedRewardSettings)
        and name in settings.sites
        and settings.sites[name].is_local
    ):
        raise InputError(
            f"These settings give no table or source in [federated_reward.sites.{name}]. Add one."
        )
    if settings.sites[name].withdrawn:
        raise InputError(f"The site {name} is marked as withdrawn, so it sends nothing.")
    require_extra("federated", "A site", "flwr")
    from headwater.methods.federated_reward.flower import join, require_safe

    require_safe(
        address := address or settings.address, certificates := _certificates(context, settings)
    )
    site = site_of(context, settings, held := holdings_of(context, settings, name))
    log.info(f"The site {name} has {len(held.cases):,} cases, and is calling {address}.")
    asked = join(site, name, address, certificates, settings.wait_seconds)
    if not asked:
        raise HeadwaterError("The server asked nothing of this site. Check its name and the token.")
    return {"site": name, "cases": len(held.cases), "rounds": asked.count("train")}


@contextmanager
def federation(
    context: Context, settings: FederatedRewardSettings, local: dict[str, Holdings]
) -> Iterator[Ask]:
    if not settings.processes:
        yield in_process({name: site_of(context, settings, held) for name, held in local.items()})
        return
    from headwater.methods.federated_reward.flower import TOKEN, require_safe, serving, with_a_port

    require_safe(settings.address, certificates := _certificates(context, settings))
    address, is_closed = (
        with_a_port(settings.address),
        all(s.is_local or s.withdrawn for s in settings.sites.values()),
    )
    token = os.environ.get(TOKEN) or secrets.token_hex() * is_closed
    children: dict[str, subprocess.Popen[bytes]] = {}

    def gone(name: str) -> bool:
        return name in children and children[name].poll() is not None

    with ExitStack() as stack:
        stack.callback(_stop, children.values())
        ask = stack.enter_context(
            serving(address, certificates, token, settings.wait_seconds, gone)
        )
        log.info(f"federated_reward: waiting for the sites at {address}")
        for name in local:
            command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
            children[name] = child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=2, env=os.environ | {TOKEN: token}
            )
            assert child.stdin is not None
            with child.stdin:
                child.stdin.write(
                    pickle.dumps((context.workspace.folder, context.settings, name, address))
                )
        yield ask


def main() -> None:
    folder, settings, name, address = pickle.load(sys.stdin.buffer)  # from `federation` alone
    try:
        take_part(Context(workspace_for(folder, settings), settings), name, address)
    except Exception as error:
        sys.exit(str(without_text(error, f"The site {name}")))


def _certificates(context: Context, settings: FederatedRewardSettings) -> Path | None:
    return context.workspace.folder / settings.certificates if settings.certificates else None


def _stop(children: Iterable[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.kill()
        child.wait()
