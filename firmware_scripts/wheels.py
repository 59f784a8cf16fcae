"""The wheels that a board needs, fetched on the workstation so that the board needs no internet."""

import hashlib
import subprocess
import sys
import tempfile
import threading
from importlib.resources import files
from pathlib import Path

from packaging.requirements import Requirement

from foveate.edge.errors import FoveateError
from foveate.edge.files import cache_folder
from foveate.edge.progress import log
from foveate.firmware_scripts.facts import Facts

LOCK = "boards.lock"
WORKSTATION_ONLY, JETSON_ONLY = ("pip",), ("cuda-bindings", "cuda-pathfinder")
OLDEST_GLIBC = 17
_fetching = threading.Lock()


def left_to_the_system(facts: Facts) -> set[str]:
    """A Jetson's OpenCV is the only one that can open its camera, even if it comes later."""
    names = {"numpy": "numpy", "cv2": "opencv-python-headless"}
    return {
        name
        for module, name in names.items()
        if module in facts.modules or facts.target == "jetson"
    }


def requirements(facts: Facts) -> list[str]:
    """From the lock file, so that two deploys of one version install the same."""
    version = "{}.{}".format(*facts.python)
    board = {"python_version": version, "python_full_version": f"{version}.0"}
    board |= {"sys_platform": "linux", "platform_machine": facts.machine}
    board |= {"implementation_name": "cpython", "platform_python_implementation": "CPython"}
    left_out = {*WORKSTATION_ONLY, *left_to_the_system(facts)}
    left_out |= set() if facts.target == "jetson" else set(JETSON_ONLY)
    lines = files(__package__).joinpath(LOCK).read_text().splitlines()
    return [
        f"{need.name}{need.specifier}"
        for need in map(Requirement, lines)
        if need.name not in left_out and (need.marker is None or need.marker.evaluate(board))
    ]


def dependency_wheels(facts: Facts) -> list[Path]:
    """Fetched once for each kind of board."""
    platforms = [f"manylinux_2_{minor}" for minor in range(facts.glibc, OLDEST_GLIBC - 1, -1)]
    options = [f"--platform={name}_{facts.machine}" for name in (*platforms, "manylinux2014")]
    options += ["--python-version={}.{}".format(*facts.python), "--only-binary=:all:"]
    options += ["--no-deps", "--disable-pip-version-check"]
    options += requirements(facts)
    folder = cache_folder() / "wheels" / hashlib.sha256(repr(options).encode()).hexdigest()[:16]
    with _fetching:
        if not folder.exists():
            log.info("Fetching the wheels for %s with Python %d.%d", facts.machine, *facts.python)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                command = [
                    sys.executable,
                    "-m",
                    "pip",
                    "download",
                    f"--dest={scratch}/all",
                    *options,
                ]
                if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                    cause = done.stderr.strip().rpartition("\n")[2]
                    raise FoveateError(f"Cannot fetch the board's wheels. Are you online? {cause}")
                if not folder.exists():  # unless another deploy was quicker
                    Path(scratch, "all").rename(folder)
    return sorted(folder.glob("*.whl"))
