"""Installed outside the checkout, with the base dependencies alone."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from servers import program

ROOT = Path(__file__).parents[1]
PARTS = "pyproject.toml", "README.md", "foveate", "edge", "models", "calibrate", "firmware_scripts"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for part in PARTS:
        if (ROOT / part).is_dir():
            litter = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=litter)
        else:
            shutil.copy(ROOT / part, folder)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        run(program("git"), *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True, symlinks=True)
    return folder / "bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_base_install_classifies_and_runs(origin, repository, scripts, bundle, photos, tmp_path):
    target = f"git+{repository.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, repository)
        (target,) = tmp_path.glob("*.whl")
    run(scripts / "pip", "uninstall", "-y", "foveate")
    run(scripts / "pip", "install", target)
    names = "['torch', 'edge', 'models', 'calibrate', 'foveate']"
    code = f"from importlib.util import find_spec; print([n for n in {names} if find_spec(n)])"
    assert run(scripts / "python", "-c", code, cwd=tmp_path) == "['foveate']\n"
    reds = photos / "TEST" / "2"
    for command in (
        ["classify", bundle, reds, "--json"],
        ["run", bundle, reds, "--every-frame", "--jsonl=-"],
    ):
        lines = run(scripts / "foveate", *command, cwd=tmp_path).splitlines()
        assert [json.loads(line)["label"] for line in lines] == ["2"] * 6
    assert "top-1 100.0%" in run(scripts / "foveate", "eval", bundle, photos, cwd=tmp_path)
    empty = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    command = [scripts / "foveate", "classify", "default", reds]
    done = subprocess.run(command, capture_output=True, text=True, env=empty, cwd=tmp_path)
    assert done.returncode == 1 and "needs the `train` extra" in done.stderr
