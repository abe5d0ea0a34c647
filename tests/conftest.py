import os
import shutil
from random import Random

import pytest
import torch
import warm_dbt
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from filelock import FileLock
from hypothesis import settings

from headwater.assets.sql import dbt
from headwater.orchestration import Project
from support import feedback, tiny_model, tiny_tokenizer, write_lines

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("history")
dbt._in_another_process = warm_dbt.run
os.environ.pop("HEADWATER_KEY", None)
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def reused_engines():
    """Dagster makes an engine for each query, and so compiles each anew: a third of a tiny run."""
    create, engines = sqlite_event_log.create_engine, {}
    sqlite_event_log.create_engine = lambda url, **options: (
        engines.get(url) or engines.setdefault(url, create(url, **options))
    )


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Makes a folder for all the workers. Whichever comes first does the work."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, create):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                (shared / name).symlink_to(create())
        return (shared / name).resolve()

    return make


@pytest.fixture(scope="session")
def models(once, tmp_path_factory):
    """A folder with tiny models in `chat`, `encoder` and `tagger`."""
    return once("tiny-models", lambda: save_models(tmp_path_factory.mktemp("models")))


def save_models(folder):
    labels = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    for name, model in {
        "chat": tiny_model(),
        "encoder": tiny_model("bert", "AutoModel"),
        "tagger": tiny_model("bert", "AutoModelForTokenClassification", id2label=labels),
    }.items():
        model.save_pretrained(folder / name)
        tiny_tokenizer().save_pretrained(folder / name)
    return folder


@pytest.fixture(scope="session")
def empty_mlflow(tmp_path_factory):
    """An MLflow database to copy, since creating one takes longer than most tests."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    SqlAlchemyStore(f"sqlite:///{path}", path.parent.as_uri())
    return path


@pytest.fixture(scope="session")
def new_project(models, empty_mlflow, tmp_path_factory):
    def create(rows, key_of=None):
        folder = tmp_path_factory.mktemp("project")
        (folder / ".headwater").mkdir()
        shutil.copy(empty_mlflow, folder / ".headwater")
        if key_of:
            shutil.copy(key_of.folder / ".headwater" / "key", folder / ".headwater")
        else:  # ids, shards and surrogates follow from the key, so a random one makes tests flaky
            (folder / ".headwater" / "key").write_text(Random(repr(rows)).randbytes(32).hex())
        write_lines(folder / "data" / "week1.jsonl", rows)
        (folder / "headwater.toml").write_text(
            f"""name = "tiny"
[minimize]
detector = "rules"
[evaluation]
prompts = 4
max_new_tokens = 6
[gate]
max_divergence = 10  # the base model is random, so learning anything is a long way from it
max_leak_rise = 1  # with these limits, four prompts are evidence enough
max_empty_rise = 1
max_stop_fall = 1
max_repetition_rise = 1
[reward_model]
encoder = "{models / "encoder"}"
[policy]
model = "{models / "chat"}"
max_pairs = 48
learning_rate = 0.01
[sources.desk]
path = "data/*.jsonl"
subject_field = "who"
"""
        )
        return Project(folder)

    return create


@pytest.fixture(scope="session")
def released(new_project, once):
    """A project that has run once and promoted both models. Tests leave it as it is."""

    def create():
        project = new_project(feedback())
        project.run()
        return project.folder

    return Project(once("released", create))


@pytest.fixture
def project(released, tmp_path):
    """A copy of `released` to change."""
    return Project(shutil.copytree(released.folder, tmp_path / "copy"))
