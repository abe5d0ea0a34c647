"""The registered control policy: flat observations in, actions in the environment's units out."""

from typing import Any

import numpy as np
from mlflow.pyfunc import PythonModel
from safetensors.numpy import load_file


class Actor(PythonModel):  # type: ignore[misc]
    """The actor network's deterministic forward pass, in NumPy."""

    def load_context(self, context: Any) -> None:
        self.tensors = load_file(f"{context.artifacts['checkpoint']}/actor.safetensors")

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        tensors, observations = self.tensors, np.asarray(model_input, np.float32)
        if observations.shape[-1:] != tensors["centre"].shape:
            raise ValueError(f"An observation is a list of {len(tensors['centre'])} numbers.")
        states = (observations - tensors["centre"]) / tensors["spread"]
        for layer in range(3):
            states = states @ tensors[f"layers.{layer}.weight"].T + tensors[f"layers.{layer}.bias"]
            if layer < 2:
                states = states - states.mean(-1, keepdims=True)
                states = np.maximum(states / np.sqrt(states.var(-1, keepdims=True) + 1e-5), 0)
        squashed = np.tanh(states[..., : len(tensors["low"])])
        return tensors["low"] + (squashed + 1) * (tensors["high"] - tensors["low"]) / 2
