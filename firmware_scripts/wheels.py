"""The wheels that a board needs, fetched on the workstation so that the board needs no internet."""

import hashlib
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from foveate.edge.errors import FoveateError
from foveate.edge.files import cache_folder
from foveate.edge.progress import log
from foveate.firmware_scripts.facts import Facts

WORKSTATION_ONLY = ("pip", "packaging")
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
    markers = {"python_version": "{}.{}".format(*facts.python), "extra": ""}
    wanted = [
        f"{need.name}{need.specifier}"
        for need in map(Requirement, metadata.requires("foveate") or [])
        if need.name not in (*WORKSTATION_ONLY, *left_to_the_system(facts))
        and (need.marker is None or need.marker.evaluate(markers))
    ]
    # pip reads markers for this machine's Python, and so misses what older ones need.
    wanted.append("typing-extensions")
    # apt's picamera2 breaks beside numpy 2 on Debian 12, even if it is installed later.
    has_numpy_1 = facts.numpy.startswith("1.") if facts.numpy else facts.python < [3, 13]
    if has_numpy_1 and "opencv-python-headless" not in left_to_the_system(facts):
        wanted.append("numpy<2")
    if facts.target == "jetson":
        cuda = 12 if (facts.jetson_linux or (36, 4)) < (38, 0) else 13
        wanted.append(f"cuda-bindings>={cuda},<{cuda + 1}")
    return wanted


def dependency_wheels(facts: Facts) -> list[Path]:
    """Fetched once for each kind of board."""
    platforms = [f"manylinux_2_{minor}" for minor in range(facts.glibc, OLDEST_GLIBC - 1, -1)]
    options = [f"--platform={name}_{facts.machine}" for name in (*platforms, "manylinux2014")]
    options += ["--python-version={}.{}".format(*facts.python), "--only-binary=:all:"]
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
    left_out = left_to_the_system(facts)
    found = sorted(folder.glob("*.whl"))
    return [path for path in found if path.name.split("-")[0].replace("_", "-") not in left_out]
