"""Build every step from fixed inputs, and pin each output's hash beside the step's version.

`make pins` rewrites pins.json. It refuses to pin a new hash under a version that has one already.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import tomlkit

from headwater.assets.graph import graph_for
from headwater.hashing import digest
from headwater.orchestration import Project
from headwater.settings.methods import installed_methods
from headwater.settings.schema import Settings
from support import configure, installed_only

PINS = Path(__file__).with_name("pins.json")
# The same kernels on every x86 processor, so that floating-point results have the same bits.
PORTABLE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_CBWR": "COMPATIBLE",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1"),
}
# Tables that switch on the assets which are newer than the stored project, by asset.
ADDED_TABLES = {}
# The project's policy uses DPO alone, so the other recipes get a second pin.
OTHER_RECIPES = {"policy.recipe": ["sft", "online_dpo", "grpo", "ppo"], "policy.max_pairs": 4}


def every_method_project(folder, methods=None):
    """Unpack the project that has every asset, with these methods or else the installed ones."""
    with tarfile.open(PINS.with_name("every-method.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    path = folder / "project" / "headwater.toml"
    known = {*Settings.model_fields, *(installed_methods() if methods is None else methods)}
    tables = tomlkit.parse(path.read_text()).unwrap()
    path.write_text(tomlkit.dumps({name: tables[name] for name in tables if name in known}))
    return Project(path.parent)


def measure(folder):
    """Run `build` in a process that uses the portable kernels."""
    command = [sys.executable, __file__, folder]
    path = os.pathsep.join([str(PINS.parents[1]), os.environ.get("PYTHONPATH", "")]).rstrip(":")
    subprocess.run(command, env=os.environ | PORTABLE | {"PYTHONPATH": path}, check=True)
    return json.loads((folder / "measured.json").read_text())


def build(folder):
    project = every_method_project(folder)
    configure(project, installed_only(ADDED_TABLES))
    home = project.folder / ".headwater"
    key = (home / "key").read_text()
    shutil.rmtree(home)
    os.environ["HEADWATER_KEY"] = key
    built, graph = project.run()["assets"], graph_for(project._context().settings)
    steps = {name: pin(graph[name], asset) for name, asset in built.items()}
    chain = project.run("policy", overrides=OTHER_RECIPES)["assets"]["policy"]
    steps["policy, other recipes"] = pin(graph["policy"], chain)
    (folder / "measured.json").write_text(json.dumps({"arithmetic": arithmetic(), "steps": steps}))


def pin(step, asset):
    results = {check["check"]: check["passed"] for check in asset["checks"]}
    return {
        "version": step.version,
        "inputs": digest(asset["inputs"])[:16],
        "output": asset["version"][:16],
        "checks": {check.name: [check.version, results.get(check.name)] for check in step.checks},
    }


def arithmetic():
    """Hash a calculation that uses none of Headwater, to tell whether machines round alike."""
    import numpy as np
    import torch
    from scipy import linalg, special

    matrix = np.random.default_rng(0).normal(size=(96, 96))
    weights = torch.tensor(matrix, dtype=torch.float32, requires_grad=True)
    torch.nn.functional.gelu(weights @ weights).softmax(-1).add(1).rsqrt().sum().backward()
    results = [weights.grad, linalg.svd(matrix @ matrix)[1], special.expit(np.exp(matrix))]
    return digest([result.tolist() for result in results])[:16]


def forgotten_bumps(pinned, measured):
    """List the steps and checks whose result has changed while their version has not."""
    for name in sorted(pinned.keys() & measured.keys()):
        then, now = pinned[name], measured[name]
        if (then["version"], then["inputs"]) != (now["version"], now["inputs"]):
            continue
        if then["output"] != now["output"]:
            yield f"{name} gives another output. Raise its `version`, then run `make pins`."
            continue
        for check, (version, passed) in now["checks"].items():
            if then["checks"].get(check) == [version, not passed] and passed is not None:
                yield f"{name}'s check {check} gives another result. Raise its `version`."


def rewrite():
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(Path(folder))
    pinned = json.loads(PINS.read_text()) if PINS.exists() else {"arithmetic": None}
    is_comparable = pinned["arithmetic"] == measured["arithmetic"]
    if is_comparable and (faults := list(forgotten_bumps(pinned["steps"], measured["steps"]))):
        sys.exit("\n".join(faults))
    lines = ",\n".join(f'  "{name}": {json.dumps(pin)}' for name, pin in measured["steps"].items())
    PINS.write_text(f'{{"arithmetic": "{measured["arithmetic"]}", "steps": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    build(Path(sys.argv[1])) if sys.argv[1:] else rewrite()
