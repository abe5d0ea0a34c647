"""Package a checkpoint as an MLflow model that loads without Headwater, and without pickles.

The base model is named, with its revision, and not copied.
"""

import re
import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

from headwater.errors import InputError
from headwater.models.embedding import MAX_TOKENS
from headwater.models.experts import WEIGHTS
from headwater.models.hub import ModelFiles
from headwater.models.loading import choose_device, load_tokenizer
from headwater.models.policy.causal_model import KIND
from headwater.models.policy.rendering import PLAIN_TEMPLATE
from headwater.storage.store import FINDINGS

_SERVING = Path(__file__).with_name("serving")
_LIBRARIES = ["mlflow", "pandas", "safetensors"]
_TRANSFORMERS = ["torch", "transformers"]
_OUR_IMPORT = re.compile(r"^from headwater\.models\.serving\.(\w+) import .*$", re.MULTILINE)
_QUESTION = "When will my order arrive?"  # for input examples, which never come from the data


def package_reward_model(checkpoint: Path, base: dict[str, Any], target: Path) -> None:
    inputs = Schema([ColSpec("string", "prompt"), ColSpec("string", "response")])
    params = ParamSchema([ParamSpec("annotator", "string", "")])
    signature = ModelSignature(inputs, Schema([ColSpec("double")]), params)
    example = {"prompt": _QUESTION, "response": "It should arrive on Friday."}
    if base["kind"] == "transformer":
        save_pyfunc(
            _SERVING / "tuned_reward.py",
            checkpoint,
            base,
            signature,
            example,
            ["peft", *_TRANSFORMERS],
            target,
        )
    else:
        config = base | {"max_tokens": MAX_TOKENS}
        save_pyfunc(
            _SERVING / "reward.py", checkpoint, config, signature, example, _TRANSFORMERS, target
        )


def package_policy(checkpoint: Path, base: dict[str, Any], target: Path) -> None:
    messages = Array(Object([Property("role", "string"), Property("content", "string")]))
    signature = ModelSignature(
        Schema([ColSpec("string", "prompt", False), ColSpec(messages, "messages", False)]),
        Schema([ColSpec("string")]),
        ParamSchema(
            [ParamSpec("max_tokens", "long", 128), ParamSpec("temperature", "double", 0.0)]
        ),
    )
    config = base | {"plain_template": PLAIN_TEMPLATE}
    example = {"messages": [{"role": "user", "content": _QUESTION}]}
    save_pyfunc(
        _SERVING / "policy.py",
        checkpoint,
        config,
        signature,
        example,
        ["peft", *_TRANSFORMERS],
        target,
    )


def package_scorer(checkpoint: Path, base: dict[str, Any] | None, target: Path) -> None:
    """Without a `base` it reads a table. It has no signature, which would refuse missing values."""
    config, libraries = (base | {"max_tokens": MAX_TOKENS}, _TRANSFORMERS) if base else ({}, [])
    save_pyfunc(_SERVING / "scorer.py", checkpoint, config, False, None, libraries, target)


def write_merged(base: ModelFiles, checkpoint: Path, target: Path) -> None:
    """For plain transformers. It is float32, so that a small update is not rounded away."""
    from headwater.models.tuning import load_checkpoint, merged

    if (checkpoint / WEIGHTS).exists():
        raise InputError(
            "This policy has routed experts, which do not merge into plain weights. Load it from"
            " the registry, with mlflow.pyfunc.load_model."
        )
    model = merged(load_checkpoint(base, checkpoint, KIND, choose_device("cpu"), exact=True))
    tokenizer = load_tokenizer(base)
    tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
    model.save_pretrained(target)
    tokenizer.save_pretrained(target)


def save_pyfunc(
    script: Path,
    checkpoint: Path,
    config: dict[str, Any],
    signature: ModelSignature | bool,
    example: Any,
    libraries: list[str],
    target: Path,
) -> None:
    # A local version such as 2.13.0+cpu is not on the package index.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in sorted(_LIBRARIES + libraries)]
    copy = shutil.copytree(
        checkpoint,
        target.with_name("checkpoint"),
        ignore=shutil.ignore_patterns(".*", "*.html", FINDINGS),
    )
    (code := target.with_name(script.name)).write_text(_source(script), "utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice on type hints and examples, meant for notebooks
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(code),
            artifacts={"checkpoint": str(copy)},
            model_config={name: value for name, value in config.items() if value is not None},
            signature=signature,
            input_example=example,
            pip_requirements=pins,
        )


def _source(script: Path) -> str:
    """With each of our modules that it imports written out in place of the import."""
    text = script.read_text("utf-8")
    return _OUR_IMPORT.sub(lambda found: _source(_SERVING / f"{found[1]}.py"), text)
