"""A registered fair, federated or personal scorer: table columns or a `response` in, scores out."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.pyfunc import PythonModel
from pandas.api.types import is_list_like
from safetensors.numpy import load_file

from .columns import encode
from .predictions import class_probabilities, posterior_scores, utilities


class Scorer(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        folder, self.config = Path(context.artifacts["checkpoint"]), context.model_config
        self.tensors = load_file(folder / "scorer.safetensors")
        self.inputs = json.loads(self.tensors["inputs"].tobytes())
        if "columns" not in self.inputs:
            from transformers import AutoModel, AutoTokenizer

            origin = {"revision": self.config.get("revision"), "trust_remote_code": False}
            self.tokenizer = AutoTokenizer.from_pretrained(self.config["base"], **origin)
            self.encoder = AutoModel.from_pretrained(self.config["base"], **origin).float().eval()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        if isinstance(model_input, dict) and not any(map(is_list_like, model_input.values())):
            model_input = [model_input]  # a single row
        table = pd.DataFrame(model_input)
        table.columns = [re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_") for name in table]
        plan = self.inputs.get("columns")
        needed = ["response"] if plan is None else [column["name"] for column in plan]
        if missing := [name for name in needed if name not in table]:
            raise ValueError(f"The input lacks the columns {', '.join(missing)}.")
        if plan is None:
            inputs = np.stack([self._embed(str(text).strip()) for text in table["response"]])
        else:
            inputs = encode(plan, table.to_dict("records"))
        if "weights" in self.tensors:
            return pd.DataFrame(
                class_probabilities(self.tensors, inputs), columns=self.inputs["classes"]
            )
        predict = posterior_scores if "draws" in self.tensors else utilities
        return pd.DataFrame(predict(self.tensors, inputs))

    def _embed(self, text: str) -> Any:
        from .encoders import pooled  # a scorer of tables needs no PyTorch

        limit = self.config["max_tokens"]
        limit = min(limit, getattr(self.encoder.config, "max_position_embeddings", limit))
        tokens = self.tokenizer(text or " ", truncation=True, max_length=limit, return_tensors="pt")
        states = self.encoder(tokens["input_ids"]).last_hidden_state[0].detach()
        return pooled(states, self.config.get("pooling", "mean")).numpy()
