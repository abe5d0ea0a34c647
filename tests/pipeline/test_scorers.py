"""The fair, the federated and the personal scorer, from a table to the registry and out again."""

import json
import shutil
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import numpy as np
import polars as pl
import pytest

from forensics import files_holding
from headwater.methods.fair_reward.step import FairReward
from headwater.methods.federated_reward.flower import require_safe
from headwater.methods.federated_reward.participants import holdings_of, site_of
from headwater.orchestration import InputError, Project
from support import ROOT, aliases, client, configure, free_port, headwater_here, served

QUICK = {"fair_reward.sweeps": 20, "fair_reward.penalties": [0, 5], "fair_reward.max_rows": 300}


@pytest.fixture
def example(tmp_path):
    def copy(name, **settings):
        folder = shutil.copytree(
            ROOT / "examples" / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "*.lock")
        )
        return configure(Project(folder), settings)

    return copy


def edit(path, change):
    change(pl.read_csv(path, infer_schema=False)).write_csv(path)


@pytest.mark.guarantee(7)
def test_a_fair_scorer_is_served_gated_traced_and_erased_and_its_groups_stay_behind(example):
    project = example("fair_reward", **QUICK, **{"gate.require": "fair_reward.parity_gap <= 0.1"})
    table = project.folder / "generated.csv"
    edit(table, lambda rows: rows.with_columns(group="zqxgroup" + pl.col("group")))
    assert not project.run()["held"]
    asked = {"Test": [40, 85, None], "years": 7, "field": ["sales", "unheard of", None]}
    said = served(project, "hiring-fair-reward").predict(asked)
    assert said.score[0] < said.score[2] < said.score[1]
    assert ((said.low < said.score) & (said.score < said.high)).all()
    assert files_holding(project.folder / ".headwater", "zqxgroup") == []

    person = next(
        own
        for own in pl.read_csv(table)["applicant"]
        if any("trained" in model["via"] for model in project.trace(subject=own)["models"])
    )
    assert [own["asset"] for own in project.trace(subject=person)["models"]] == ["fair_reward"]
    receipt = project.erase(subject=person)
    assert receipt["removed"]["registry"] == [{"name": "hiring-fair-reward", "version": "1"}]
    assert (aliases(project, "hiring-fair-reward")["champion"], project.verify()["ok"]) == (2, True)
    edit(table, lambda rows: rows.filter(pl.col("applicant") != person).reverse())
    assert (
        project.run("fair_reward")["assets"]["fair_reward"]["version"]
        == receipt["models"][0]["version"]
    )

    unfair = project.run(overrides={"fair_reward.tolerance": 0.9})
    assert "parity_gap <= 0.1" in unfair["assets"]["release"]["models"]["fair_reward"]["reason"]
    table.unlink()
    assert list(project.erase(source="fair_reward")["not_rebuilt"]) == ["fair_reward"]
    assert (list(client(project).search_model_versions()), project.verify()["ok"]) == ([], True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.drop("group"),
            "sensitive names the column group, which generated.csv lacks",
        ),
        (lambda rows: rows.with_columns(group=pl.lit("a")), "needs two groups"),
        (lambda rows: rows.with_columns(group="field"), "Name one in fair_reward.protected"),
        (
            lambda rows: rows.with_columns(hired="field"),
            "name the good one in fair_reward.positive",
        ),
        (lambda rows: rows.head(20), "needs 5 cases of each group"),
    ],
)
def test_a_table_that_cannot_be_made_fair_is_explained(example, change, message):
    project = example("fair_reward")
    edit(project.folder / "generated.csv", change)
    with pytest.raises(InputError, match=message):
        FairReward((context := project._context()).settings.methods["fair_reward"]).learn(
            context, None
        )


@pytest.mark.guarantee(7)
def test_a_site_that_withdraws_taints_the_model_and_an_empty_one_sits_out(example):
    project = example("federated_reward", **{"federated_reward.processes": False})
    (project.folder / "east.csv").write_text("")
    built = configure(project, {"federated_reward.sites.east.table": "east.csv"}).run()["assets"]
    found = built["federated_reward"]
    assert (list(found["sites"]), "The site east has under" in found["notes"][0]) == (
        ["north", "south", "west"],
        True,
    )
    logged = client(project).get_run(found["mlflow_run_id"]).inputs.dataset_inputs
    assert {own.dataset.digest for own in logged} == {
        own["contribution"][:32] for own in found["sites"].values()
    }
    said = served(project, "clinics-federated-reward").predict(
        pl.read_csv(project.folder / "west.csv").to_pandas()
    )
    assert (said.idxmax(axis=1) == "z").mean() > 0.7

    configure(project, {"federated_reward.sites.west.withdrawn": True})
    assert project.status()["models"]["federated_reward"]["champion_tainted"]
    receipt = project.erase(source="federated_reward.west")
    assert receipt["removed"]["registry"] == [{"name": "clinics-federated-reward", "version": "1"}]
    assert list(project.show("federated_reward")["sites"]) == ["north", "south"]


@contextmanager
def tapped(port):
    """Another port of loopback that leads to this one, and all that each caller sends."""
    sent = []

    def carry(source, target, record):
        with suppress(OSError), source:
            while data := source.recv(65536):
                record += data
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with suppress(OSError):
            while caller := listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", port))
                except OSError:
                    caller.close()
                    continue
                sent.append(bytearray())
                for ends in ((caller, server, sent[-1]), (server, caller, bytearray())):
                    Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1], sent


@pytest.mark.slow
def test_three_site_processes_train_over_loopback_and_send_no_row(example, tmp_path):
    theirs, port, names = example("federated_reward"), free_port(), ["north", "south", "west"]
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "headwater.toml").write_text('name = "clinics"')
    sites = {
        "label": "kind",
        "processes": True,
        "address": f"127.0.0.1:{port}",
        "sites": {n: {} for n in names},
    }
    server = configure(Project(tmp_path / "server"), {"federated_reward": sites})
    alone = theirs.run("federated_reward", overrides={"federated_reward.processes": False})
    command = [
        Path(sys.executable).with_name("headwater"),
        "-C",
        theirs.folder,
        "site",
        "--json",
        "--server",
    ]
    with tapped(port) as (tap, sent), ThreadPoolExecutor(3) as pool:
        joined = [
            pool.submit(subprocess.check_output, [*command, f"127.0.0.1:{tap}", n], timeout=120)
            for n in names
        ]
        result = server.run()
        assert [json.loads(own.result())["rounds"] for own in joined] == [30] * 3
    assert (
        result["assets"]["federated_reward"]["version"]
        == alone["assets"]["federated_reward"]["version"]
    )
    assert not result["held"]

    heard, context = b"".join(sent), theirs._context()
    settings = context.settings.methods["federated_reward"]
    for name in names:
        site = site_of(context, settings, held := holdings_of(context, settings, name))
        assert site.answer("anchors", {})["centres"].tobytes() in heard  # so the tap can hear
        values = np.unique(site.points[site.points != 0])
        assert not any(struct.pack("d", own) in heard for own in values)
        assert not any(row.astype(np.float32).tobytes() in heard for row in site.points)
        assert not any(case.fields["patient"].encode() in heard for case in held.cases)


def test_a_federation_beyond_loopback_needs_tls_and_a_token():
    with pytest.raises(InputError, match="certificates for TLS"):
        require_safe("sites.example:9000", None)


def test_choices_are_saved_resumed_held_to_limits_and_erased(example, models):
    given = {
        "model": str(models / "chat"),
        "person": "wren",
        "space": "pca",
        "description": "zqxwish",
    }
    project, shown = example("elicitation", **{f"elicitation.{k}": v for k, v in given.items()}), []

    def by_area(first, second):
        shown.append((first, second))
        return "a" if int(first["area"]) > int(second["area"]) else "b"

    answers = project.folder / "choices.jsonl"
    others = answers.read_text()
    whole = project.choose(by_area, questions=6)
    answers.write_text(others)
    assert [project.choose(by_area, questions=3) for _ in range(2)][1] == whole
    assert shown[:6] == shown[6:]
    listed = {
        own["flat"]: own
        for own in pl.read_csv(project.folder / "generated.csv", infer_schema=False).to_dicts()
    }
    for item in (own for pair in shown for own in pair):
        assert item == listed[item["flat"]]
        assert (int(item["price"]) <= 300000, int(item["rooms"]) >= 2) == (True, True)

    done = headwater_here("-C", project.folder, "choose", "--json", input="what?\ns\nb\n")
    found = json.loads(done.stdout)
    assert (found["answers"], done.stderr.count("Question")) == (7, 3)
    project.run()
    said = served(project, "flats-utility").predict(found["best"][0]["item"])
    assert said.utility[0] == pytest.approx(found["best"][0]["utility"])
    assert files_holding(project.folder / ".headwater", "zqxwish") == []
    assert project.erase(subject="wren")["removed"]["registry"] == [
        {"name": "flats-utility", "version": "1"}
    ]


@pytest.mark.slow
def test_registered_versions_are_items(project):
    project.run(overrides={"policy.max_pairs": 8})
    pairs = []
    found = configure(project, {"elicitation": {}}).choose(lambda *pair: pairs.append(pair) or "a")
    assert [{own["version"] for own in pair} for pair in pairs] == [
        {"tiny-policy/1", "tiny-policy/2"}
    ]
    assert found["best"][0]["item"] == pairs[0][0]


@pytest.mark.slow
def test_a_project_with_only_a_table_can_be_audited(example, tmp_path):
    (project := example("fair_reward", **QUICK)).run()
    pack = project.audit(tmp_path / "pack")
    assert (pack["problems"], project.verify(pack=pack["path"])["ok"]) == ([], True)
    assert "| fair_reward | 3,000 |" in (tmp_path / "pack" / "data-sheet.md").read_text()
    assert project.sql("select source from model_sources") == [{"source": "fair_reward"}]
