"""The federated scorer in a project: withdrawal, site processes, and what they send."""

import json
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

from headwater.methods.federated_reward.flower import require_secure
from headwater.methods.federated_reward.participants import make_site, read_site
from headwater.orchestration import InputError, Project
from support import client, configure, free_port, served


@pytest.mark.guarantee(7)
def test_a_site_that_withdraws_taints_the_model_and_an_empty_one_sits_out(example):
    project = example("federated_reward", **{"federated_reward.processes": False})
    (project.folder / "east.csv").write_text("")
    built = configure(project, {"federated_reward.sites.east.table": "east.csv"}).run()["assets"]
    asset = built["federated_reward"]
    assert list(asset["sites"]) == ["north", "south", "west"]
    assert "The site east has under" in asset["notes"][0]
    logged = client(project).get_run(asset["mlflow_run_id"]).inputs.dataset_inputs
    assert {logged_input.dataset.digest for logged_input in logged} == {
        site["contribution"][:32] for site in asset["sites"].values()
    }
    predicted = served(project, "clinics-federated-reward").predict(
        pl.read_csv(project.folder / "west.csv").to_pandas()
    )
    assert (predicted.idxmax(axis=1) == "z").mean() > 0.7

    configure(project, {"federated_reward.sites.west.withdrawn": True})
    assert project.status()["models"]["federated_reward"]["champion_tainted"]
    receipt = project.erase(source="federated_reward.west")
    assert receipt["removed"]["registry"] == [{"name": "clinics-federated-reward", "version": "1"}]
    assert list(project.show("federated_reward")["sites"]) == ["north", "south"]


@contextmanager
def tapped(port):
    """Proxy a loopback port. Yield the proxy's port, and the bytes that each caller sends."""
    sent = []

    def forward(source, target, record):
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
                    Thread(target=forward, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1], sent


@pytest.mark.slow
def test_three_site_processes_train_over_loopback_and_send_no_row(example, tmp_path):
    clinics, port, names = example("federated_reward"), free_port(), ["north", "south", "west"]
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "headwater.toml").write_text('name = "clinics"')
    sites = {
        "label": "kind",
        "processes": True,
        "address": f"127.0.0.1:{port}",
        "sites": {n: {} for n in names},
    }
    server = configure(Project(tmp_path / "server"), {"federated_reward": sites})
    alone = clinics.run("federated_reward", overrides={"federated_reward.processes": False})
    command = [
        Path(sys.executable).with_name("headwater"),
        "-C",
        clinics.folder,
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
        assert [json.loads(future.result())["rounds"] for future in joined] == [30] * 3
    assert (
        result["assets"]["federated_reward"]["version"]
        == alone["assets"]["federated_reward"]["version"]
    )
    assert not result["held"]

    traffic, context = b"".join(sent), clinics._context()
    settings = context.settings.methods["federated_reward"]
    for name in names:
        site = make_site(context, settings, data := read_site(context, settings, name))
        assert site.answer("anchors", {})["centres"].tobytes() in traffic  # so the tap can hear
        values = np.unique(site.points[site.points != 0])
        assert not any(struct.pack("d", value) in traffic for value in values)
        assert not any(row.astype(np.float32).tobytes() in traffic for row in site.points)
        assert not any(case.fields["patient"].encode() in traffic for case in data.cases)


def test_a_federation_beyond_loopback_needs_tls_and_a_token():
    with pytest.raises(InputError, match="certificates for TLS"):
        require_secure("sites.example:9000", None)
