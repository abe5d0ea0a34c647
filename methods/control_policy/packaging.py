"""Package the actor as an MLflow model."""

from pathlib import Path

import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from headwater.methods.control_policy.serving import Actor
from headwater.models.packaging import save_pyfunc


def package_actor(checkpoint: Path, observations: int, actions: int, target: Path) -> None:
    # The input has no schema: MLflow would refuse lists, and any float type but the one named.
    signature = ModelSignature(None, Schema([TensorSpec(np.dtype("float32"), (-1, actions))]))
    example = np.zeros((1, observations), np.float32)
    save_pyfunc(Actor, checkpoint, target, {}, [], signature, example)
