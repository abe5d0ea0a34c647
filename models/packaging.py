"""Package a checkpoint as an MLflow model that loads without Headwater, and without pickles.

The base model is named, with its revision, and not copied.
"""

import inspect
import shutil
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import mlflow.pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from headwater.hashing import digest
from headwater.models.embedding import MAX_TOKENS
from headwater.models.serving.policy import Policy
from headwater.models.serving.reward import RewardModel
from headwater.models.serving.scorer import Scorer
from headwater.models.serving.tuned_reward import TunedRewardModel
from headwater.storage.store import FINDINGS

_SERVING = Path(__file__).with_name("serving")
_TRANSFORMERS = ["torch", "transformers"]
_PEFT = ["accelerate", "peft", *_TRANSFORMERS]
_QUESTION = "When will my order arrive?"  # for input examples, which never come from the data


def package_reward_model(checkpoint: Path, base: dict[str, Any], target: Path) -> None:
    texts = [ColSpec("string", "prompt"), ColSpec("string", "response")]
    inputs = Schema([*texts, ColSpec("string", "history", required=False)])
    params = ParamSchema([ParamSpec("annotator", "string", "")])
    signature = ModelSignature(inputs, Schema([ColSpec("double")]), params)
    example = {"prompt": _QUESTION, "response": "It should arrive on Friday."}
    if base["kind"] == "transformer":
        save_pyfunc(TunedRewardModel, checkpoint, target, base, _PEFT, signature, example)
    else:
        config = base | {"max_tokens": MAX_TOKENS}
        save_pyfunc(RewardModel, checkpoint, target, config, _TRANSFORMERS, signature, example)


def package_policy(checkpoint: Path, config: dict[str, Any], target: Path) -> None:
    # A request has no fixed columns, and a schema would have MLflow drop those it does not list.
    params = [ParamSpec("max_tokens", "long", 0), ParamSpec("temperature", "double", 0.0)]
    signature = ModelSignature(params=ParamSchema(params))
    libraries = [*_PEFT, "pydantic", *["bitsandbytes"] * config["load_in_4bit"]]
    save_pyfunc(Policy, checkpoint, target, config, libraries, signature)


def open_policy(checkpoint: Path, config: dict[str, Any]) -> Any:
    """Return the model that `package_policy` would write, without copying its weights."""
    policy = Policy()
    context = mlflow.pyfunc.PythonModelContext({"checkpoint": str(checkpoint)}, config)
    policy.load_context(context)
    predict = partial(policy.predict, context)
    wrapper = SimpleNamespace(python_model=policy, predict=predict)
    return mlflow.pyfunc.PyFuncModel(Model(), wrapper)


def package_scorer(checkpoint: Path, base: dict[str, Any] | None, target: Path) -> None:
    """Package a scorer of texts or, without a `base`, of table rows."""
    config, libraries = (base | {"max_tokens": MAX_TOKENS}, _TRANSFORMERS) if base else ({}, [])
    # A signature would make MLflow refuse rows with missing values.
    save_pyfunc(Scorer, checkpoint, target, config, libraries, signature=False)


def save_pyfunc(
    model_class: type,
    checkpoint: Path,
    target: Path,
    config: dict[str, Any],
    libraries: Sequence[str],
    signature: ModelSignature | bool,
    example: Any = None,
) -> None:
    """Write the MLflow model to `target`. Its parent folder is used as scratch space."""
    required = sorted(["mlflow", "pandas", "safetensors", *libraries])
    # A local version such as 2.13.0+cpu is not on the package index.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in required]
    ignored = shutil.ignore_patterns(".*", "*.html", FINDINGS)
    weights = shutil.copytree(checkpoint, target.with_name("checkpoint"), ignore=ignored)
    package, script = _freeze_code(model_class, target.with_name("code"))
    # MLflow runs the script while saving, before it has put `code_paths` on the import path.
    # Its warnings are advice for notebooks. They are recorded, since it overrides any filter.
    path = [str(package.parent), *sys.path]
    with patch.object(sys, "path", path), warnings.catch_warnings(record=True):
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(script),
            code_paths=[str(package)],
            artifacts={"checkpoint": str(weights)},
            model_config={name: value for name, value in config.items() if value is not None},
            signature=signature,
            input_example=example,
            pip_requirements=pins,
        )


def _freeze_code(model_class: type, folder: Path) -> tuple[Path, Path]:
    """Copy a class's code into a package in `folder`, and return it and an entry script.

    Python imports a name once per process, so the package is named after its content and its
    entry module. Models from different releases then never run each other's code.
    """
    module, name = Path(inspect.getfile(model_class)), model_class.__name__
    files = _SERVING.glob("*.py") if module.parent == _SERVING else [module]
    sources = {"__init__.py": ""} | {file.name: file.read_text("utf-8") for file in files}
    package = folder / f"headwater_serving_{digest([module.name, sources])[:16]}"
    package.mkdir(parents=True)
    for file_name, source in sources.items():
        (package / file_name).write_text(source, "utf-8")
    script = folder / "model.py"
    imports = f"import mlflow, {package.name}.{module.stem} as serving"
    script.write_text(f"{imports}\nmlflow.models.set_model(serving.{name}())\n")
    return package, script
