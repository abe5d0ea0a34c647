"""Real servers on loopback: PostgreSQL, SeaweedFS and two Ray nodes. See `make test-cluster`."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from support import ROOT, eventually, free_port

PROGRAMS = Path(os.environ.get("TEST_SERVERS", ROOT / ".servers")) / "bin"
HOST = "127.0.0.1"
# `ray start` would put a second node on an address that faces the network.
TWO_NODES = """
import signal, sys
from ray.cluster_utils import Cluster

cluster, size = Cluster(), {"num_cpus": 1, "object_store_memory": 80_000_000}
cluster.add_node(gcs_server_port=int(sys.argv[1]), include_dashboard=False, **size)
cluster.add_node(**size)
print("Both are up", flush=True)
signal.pause()
"""


@contextmanager
def serving(command, log, **options):
    with log.open("ab") as output:
        server = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    try:
        yield server
    finally:
        tree = [server, *server.children(recursive=True)] if server.poll() is None else []
        for process in tree:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(tree, timeout=10)


@contextmanager
def short_folder():
    """Yield a folder whose path is short enough for sockets, and open to PostgreSQL's user."""
    with tempfile.TemporaryDirectory(prefix="hw-", dir="/tmp", ignore_cleanup_errors=True) as name:
        yield Path(name)


class Postgres:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://tester@{HOST}:{self.port}"
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to be root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def start(self):
        options = f"-h {HOST} -p {self.port} -k {self.folder} -F"
        self._run("pg_ctl", "start", "--log", self.folder / "log", "--options", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def query(self, database, sql):
        import psycopg2

        with closing(psycopg2.connect(f"{self.url}/{database}")) as connection:
            connection.autocommit = True
            (cursor := connection.cursor()).execute(sql)
            return cursor.fetchall() if cursor.description else []

    def _run(self, program, *arguments):
        command = [PROGRAMS / program, *arguments, "--pgdata", self.folder / "data"]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    with short_folder() as folder:
        (server := Postgres(folder)).start()
        yield server
        server.stop()


@pytest.fixture(scope="session")
def s3():
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    def is_up():
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="probe")
            return client.put_object(Bucket="probe", Key="probe", Body=b"x" * 10_000)
        except (BotoCoreError, ClientError):
            return False

    names = ["master", "volume", "filer", "s3"]
    ports = {f"{name}.port{kind}": free_port() for name in names for kind in ("", ".grpc")}
    with short_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", secrets.token_hex(8))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        command = [PROGRAMS / "weed", "server", "-s3", f"-dir={folder}", f"-ip={HOST}"]
        command += [f"-ip.bind={HOST}", "-volume.max=200", "-master.volumeSizeLimitMB=64"]
        command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with serving(command, folder / "log", cwd=folder):
            client = boto3.client("s3", endpoint_url=f"http://{HOST}:{ports['s3.port']}")
            eventually(is_up, 90)
            yield client


@pytest.fixture(scope="session")
def new_storage(postgres, s3):
    """The settings for an empty database, and a bucket that keeps old versions."""

    def create():
        name = f"p{secrets.token_hex(4)}"
        postgres.query("postgres", f"create database {name}")
        s3.create_bucket(Bucket=name)
        s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
        locations = {"database": f"{postgres.url}/{name}", "bucket": f"s3://{name}/team"}
        return name, locations | {"endpoint": s3.meta.endpoint_url}

    return create


@pytest.fixture(scope="session")
def ray_cluster(s3):
    """Two nodes with a core each. They come after `s3`, to inherit its credentials."""
    with short_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps Ray on loopback
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        # Without this file the head asks the clouds' metadata addresses where it is running.
        (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 1")
        environment = os.environ | {"HOME": str(folder), "TMPDIR": str(folder)}
        command = [sys.executable, "-c", TWO_NODES, port := free_port()]
        with serving(command, log := folder / "log", env=environment, cwd=folder) as cluster:
            eventually(lambda: "Both are up" in log.read_text() or cluster.poll(), 120)
            assert cluster.poll() is None, log.read_text()
            yield SimpleNamespace(address=f"{HOST}:{port}", folder=folder, process=cluster)
            if ray := sys.modules.get("ray"):
                ray.shutdown()
