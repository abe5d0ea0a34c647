"""Package the actor as an MLflow model."""

from pathlib import Path

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from headwater.models.packaging import save_pyfunc


def package_actor(checkpoint: Path, observations: int, actions: int, target: Path) -> None:
    """MLflow's own check of a tensor would refuse lists, and every other type of float."""
    outputs = Schema([TensorSpec(np.dtype("float32"), (-1, actions))])
    example = np.zeros((1, observations), np.float32)
    save_pyfunc(
        Path(__file__).with_name("serving.py"),
        checkpoint,
        {},
        ModelSignature(None, outputs),
        example,
        [],
        target,
    )
