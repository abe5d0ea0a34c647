import shutil

import pytest
from starlette.testclient import TestClient

from headwater.orchestration import Project
from headwater.orchestration.console.access import token_of
from headwater.orchestration.console.app import console_app
from support import HOSTILE, TOKEN, assistant, configure, feedback, user, write_lines

USERS = {"reader": "read", "officer": "privacy", "engineer": "release"}


@pytest.fixture(scope="session")
def two_weeks(released, once, tmp_path_factory):
    """A second week of every kind of feedback. Its policy is held and its reward model promoted."""

    def create():
        folder = shutil.copytree(released.folder, tmp_path_factory.mktemp("console") / "project")
        replies = {True: "Gladly, here is {}.", False: "No. Stop asking {}!"}
        thumbs = [
            # The first three are labelled against their kind.
            {"prompt": f"Rate {n}?", "completion": replies[n % 2 == 0].format(n)}
            | {"label": (n % 2 == 0) != (n < 3), "who": f"rater-{n % 5}"}
            for n in range(40)
        ]
        turns = [user(f"Write to quokka{n}@corp.io about {n}. {HOSTILE}") for n in range(6)]
        chats = [{"messages": [turn, assistant(f"Gladly, {n}.")]} for n, turn in enumerate(turns)]
        chats = [chat | {"who": "zqx-7"} for chat in chats]
        for name, rows in {"week2": feedback(40, 200), "thumbs": thumbs, "chats": chats}.items():
            write_lines(folder / "data" / f"{name}.jsonl", rows)
        gate = {"gate.require": "evaluation.policy.accuracy > 1", "gate.margin": 0.5}
        lenient = {"checks.max_person_share": 1, "checks.max_drift": 1, "policy.recipe": "dpo"}
        configure(Project(folder), {"console.users": USERS, **gate, **lenient}).run()
        return folder

    return Project(once("two_weeks", create))


@pytest.fixture
def project(two_weeks, tmp_path):
    return Project(shutil.copytree(two_weeks.folder, tmp_path / "copy"))


@pytest.fixture
def client_of(project):
    """Return a function that makes a client with a user's token, or else the owner's."""
    app = console_app(project.folder, TOKEN, "cookie")

    def create(name=None, **headers):
        bearer = {"Authorization": f"Bearer {token_of(name, TOKEN) if name else TOKEN}"}
        return TestClient(app, "http://127.0.0.1:8300", headers=bearer | headers)

    return create
