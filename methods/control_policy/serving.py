"""The registered control policy: flat observations in, actions in the environment's units out."""

from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from safetensors.numpy import load_file


class Actor(PythonModel):  # type: ignore[misc]
    def load_context(self, context: Any) -> None:
        self.tensors = load_file(f"{context.artifacts['checkpoint']}/actor.safetensors")

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        own, seen = self.tensors, np.asarray(model_input, np.float32)
        if seen.shape[-1:] != own["centre"].shape:
            raise ValueError(f"An observation is a list of {len(own['centre'])} numbers.")
        states = (seen - own["centre"]) / own["spread"]
        for layer in range(3):
            states = states @ own[f"layers.{layer}.weight"].T + own[f"layers.{layer}.bias"]
            if layer < 2:
                states = states - states.mean(-1, keepdims=True)
                states = np.maximum(states / np.sqrt(states.var(-1, keepdims=True) + 1e-5), 0)
        squashed = np.tanh(states[..., : len(own["low"])])
        return own["low"] + (squashed + 1) * (own["high"] - own["low"]) / 2


set_model(Actor())
