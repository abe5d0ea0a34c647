"""A packaged model runs the code that was packaged with it, whatever else the process holds."""

import json
import shutil
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pytest
import torch

from headwater.models import packaging
from headwater.models.hub import locate
from headwater.models.reward.transformer import TransformerReward
from headwater.models.tables import fixed_encoding, save_scorer
from headwater.models.tuning import save
from headwater.settings.training import RewardModelSettings
from support import pair

SERVE = """
import json, sys
sys.modules["headwater"] = None  # importing it fails
import mlflow.pyfunc
models = [mlflow.pyfunc.load_model(path) for path in sys.argv[1:]]
print(json.dumps([model.predict({"x": 0.75})["yes"][0] for model in models]))
"""


def packaged_scorer(folder):
    """Its odds for `yes` are exp(arcsinh(x)), which is 2 at x = 0.75."""
    (checkpoint := folder / "stored").mkdir(parents=True)
    inputs = {"columns": fixed_encoding(["x"], []), "classes": ["no", "yes"]}
    save_scorer({"weights": np.array([[0.0, 1.0], [0.0, 0.0]])}, inputs, checkpoint)
    packaging.package_scorer(checkpoint, None, folder / "model")
    shutil.rmtree(folder / "code")  # the scratch copy
    return folder / "model"


def test_two_releases_models_keep_their_code_with_and_without_headwater(tmp_path, monkeypatch):
    current = packaged_scorer(tmp_path / "current")
    serving = shutil.copytree(packaging._SERVING, tmp_path / "serving")
    columns = serving / "columns.py"
    columns.write_text(columns.read_text().replace("np.arcsinh(", "-np.arcsinh("))
    with monkeypatch.context() as another_release:
        another_release.setattr(packaging, "_SERVING", serving)
        another_release.setattr(
            "headwater.models.serving.scorer.__file__", str(serving / "scorer.py")
        )
        other = packaged_scorer(tmp_path / "other")
    assert not list(current.glob("code/**/*.pyc"))

    expected = pytest.approx([2 / 3, 1 / 3])
    models = [mlflow.pyfunc.load_model(path) for path in (current, other)]
    assert [model.predict({"x": 0.75})["yes"][0] for model in models] == expected
    command = [sys.executable, "-P", "-c", SERVE, current, other]
    served = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    assert json.loads(served.stdout) == expected


def test_a_packaged_reward_model_scores_as_it_did_in_training(models, tmp_path):
    files, settings = locate("encoder", "", models), RewardModelSettings(kind="transformer")
    reward = TransformerReward.untrained(files, torch.device("cpu"), settings, seed=0)
    save(reward.model, reward.tokenizer, files, tmp_path / "stored")
    base = {"kind": "transformer", "base": files.reference, "max_length": settings.max_length}
    packaging.package_reward_model(tmp_path / "stored", base, tmp_path / "model")
    served = mlflow.pyfunc.load_model(tmp_path / "model")
    scores = served.predict({"prompt": "Hi", "response": ["Gladly", "No."]})
    assert scores == pytest.approx(reward(pair("Hi", "Gladly", "No.").sides), abs=1e-5)
