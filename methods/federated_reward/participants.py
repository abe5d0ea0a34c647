"""Load the data of the sites that this project holds, and run them here or in child processes."""

import os
import pickle
import secrets
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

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
from headwater.methods.federated_reward.server import Transport, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings, site_source
from headwater.methods.federated_reward.site import Site
from headwater.models.serving.columns import text_of
from headwater.models.tables import fixed_encoding, is_numeric
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.workspace.opening import workspace_for


class SiteData(NamedTuple):
    cases: list[Case]
    schema: dict[str, Any]  # the classes, and the columns or the encoder
    table: IndexedTable | None


def read_site(context: Context, settings: FederatedRewardSettings, name: str) -> SiteData:
    """Read a site's cases, from its table or from its source's feedback."""
    site, schema = settings.sites[name], dict[str, Any](classes=settings.classes or ["bad", "good"])
    if not (site.table and settings.label):
        encoder = encoder_files(context, "federated_reward", download=True)
        schema["encoder"] = encoder.identity(context.workspace.cache)
        return SiteData(from_feedback(context, site.source), schema, None)
    needed = needs_of(settings, "federated_reward")
    needed["federated_reward.categorical"] = settings.categorical
    setting, source = f"federated_reward.sites.{name}.table", site_source(name)
    table = open_table(context, site.table, setting, source, needed, settings.subject_field)
    features, categorical = features_in(table, settings), set(map(fold, settings.categorical))
    rows = list(table.rows.values())
    for column in sorted(set(features) - categorical):
        if any(text_of(row.get(column)) for row in rows) and not is_numeric(rows, column):
            raise InputError(
                f"The column {column} of {site.table} is not numeric. Name it in"
                " federated_reward.categorical, or in federated_reward.ignore."
            )
    cases = from_table(context, table, features, settings.label, settings.classes)
    if rows and not cases:
        raise InputError(
            f"No row of {site.table} has a usable {settings.label}. Set federated_reward.classes."
        )
    return SiteData(cases, schema | {"columns": fixed_encoding(features, categorical)}, table)


def make_site(context: Context, settings: FederatedRewardSettings, data: SiteData) -> Site:
    encoder = None if data.table else encoder_files(context, "federated_reward")
    points = inputs_of(context, data.cases, data.schema, encoder)
    labels = np.array([case.label for case in data.cases], int)
    held_out = np.array([case.held_out for case in data.cases], bool)
    train, test = ((points[mask], labels[mask]) for mask in (~held_out, held_out))
    return Site(train, test, data.schema | {"width": points.shape[1]}, settings)


def run_site(context: Context, name: str, address: str | None = None) -> dict[str, Any]:
    """Serve as one site until the server is done, and return a summary."""
    settings = context.settings.methods["federated_reward"]
    assert isinstance(settings, FederatedRewardSettings)
    if name not in settings.sites or not settings.sites[name].is_local:
        raise InputError(f"[federated_reward.sites.{name}] has no table or source. Add one.")
    if settings.sites[name].withdrawn:
        raise InputError(f"The site {name} is marked as withdrawn, so it sends nothing.")
    require_extra("federated", "A site", "flwr")
    from headwater.methods.federated_reward.flower import join, require_secure

    address, tls = address or settings.address, _certificates(context, settings)
    require_secure(address, tls)
    data = read_site(context, settings, name)
    site = make_site(context, settings, data)
    log.info(f"The site {name} has {len(data.cases):,} cases, and is calling {address}.")
    questions = join(site, name, address, tls, settings.wait_seconds)
    if not questions:
        raise HeadwaterError("The server asked nothing of this site. Check its name and the token.")
    return {"site": name, "cases": len(data.cases), "rounds": questions.count("train")}


@contextmanager
def connect_sites(
    context: Context, settings: FederatedRewardSettings, local: dict[str, SiteData]
) -> Iterator[Transport]:
    """Start the local sites, and yield a transport that reaches them and any remote ones."""
    if not settings.processes:
        yield in_process({name: make_site(context, settings, data) for name, data in local.items()})
        return
    from headwater.methods.federated_reward import flower

    flower.require_secure(settings.address, tls := _certificates(context, settings))
    address = flower.resolve_port(settings.address)
    token = os.environ.get(flower.TOKEN_VARIABLE, "")
    if not token and not settings.has_remote_sites:
        token = secrets.token_hex()
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    env = os.environ | {flower.TOKEN_VARIABLE: token}
    children: dict[str, subprocess.Popen[bytes]] = {}

    def has_exited(name: str) -> bool:
        return name in children and children[name].poll() is not None

    with ExitStack() as stack:
        stack.callback(_kill, children.values())
        server = flower.serve(address, tls, token, settings.wait_seconds, has_exited)
        transport = stack.enter_context(server)
        log.info(f"federated_reward: waiting for the sites at {address}")
        for name in local:
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=2, env=env)
            children[name], job = child, (context.workspace.folder, context.settings, name, address)
            assert child.stdin is not None
            with child.stdin:
                pickle.dump(job, child.stdin)
        yield transport


def main() -> None:
    """Run a site in a child process. Its input comes from `connect_sites` alone."""
    folder, settings, name, address = pickle.load(sys.stdin.buffer)
    try:
        run_site(Context(workspace_for(folder, settings), settings), name, address)
    except Exception as error:
        sys.exit(str(without_text(error, f"The site {name}")))


def _certificates(context: Context, settings: FederatedRewardSettings) -> Path | None:
    return context.workspace.folder / settings.certificates if settings.certificates else None


def _kill(children: Iterable[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.kill()
        child.wait()
