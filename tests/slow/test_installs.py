"""The demo, with its real models, from an installed package and outside the checkout."""

import json
import site
import subprocess
import sys
import venv

import pytest

from support import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_passes_the_gate(origin, tmp_path):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        [package] = (tmp_path / "dist").glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    scripts = tmp_path / "env" / "bin"
    run(scripts / "pip", "install", "--quiet", "--no-deps", package)
    # The dependencies are borrowed. A .pth file does not bring the editable install along.
    [packages] = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    (scripts / "dbt").symlink_to(f"{sys.prefix}/bin/dbt")

    assert run(scripts / "python", "-c", "import headwater; print(headwater.__file__)").startswith(
        str(packages)
    )
    result = json.loads(
        run("env", f"XDG_CACHE_HOME={tmp_path}/cache", scripts / "headwater", "demo", "--json")
    )
    assert result["assets"]["evaluation"]["metrics"]["policy.accuracy_low"] > 0.5
