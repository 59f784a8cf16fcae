"""Our own code as archives, made from the files that are installed, however they got there.

The same code always gives the same bytes, so a board can tell that it has them already.
"""

import base64
import functools
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib import import_module, metadata
from pathlib import Path

PACKAGES = ("", ".edge", ".models", ".calibrate", ".firmware_scripts")
# All that the installer imports from outside its own folder.
INSTALLER_NEEDS = (
    "__init__ errors files listener progress secrets service control/__init__ control/sockets "
    "outputs/__init__ outputs/lines telemetry/__init__ telemetry/board telemetry/sysroot"
)
# Older Pythons can parse this much, and so say what is wrong.
INSTALLER_MAIN = """\
import os, sys
if sys.version_info < (3, 10):
    sys.exit("Error: Python 3.10 or later is needed, as in JetPack 6.1 and Raspberry Pi OS 12.")
from foveate.firmware_scripts.board.main import main
main(os.path.dirname(__file__))
"""


def _zipped(files: dict[str, bytes]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def _installed() -> Iterator[tuple[str, Path]]:
    """Package by package, since in an editable install they lie apart."""
    for suffix in PACKAGES:
        package = import_module(f"foveate{suffix}")
        folder = Path(package.__path__[0])
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            is_litter = any(part == "__pycache__" or part.startswith(".") for part in parts)
            if path.is_file() and not is_litter and (suffix or f".{parts[0]}" not in PACKAGES):
                yield "/".join([*package.__name__.split("."), *parts]), path


@functools.cache
def installer() -> bytes:
    wanted = {"foveate/__init__.py", "foveate/firmware_scripts/__init__.py"}
    wanted |= {f"foveate/edge/{name}.py" for name in INSTALLER_NEEDS.split()}
    files = {n: p.read_bytes() for n, p in _installed() if n in wanted or "_scripts/board/" in n}
    return _zipped({"__main__.py": INSTALLER_MAIN.encode(), **files})


@functools.cache
def wheel() -> tuple[str, bytes]:
    """Its name, and its content."""
    version, needs = metadata.version("foveate"), metadata.requires("foveate") or []
    info, files = f"foveate-{version}.dist-info", {n: path.read_bytes() for n, path in _installed()}
    for name, lines in {
        "METADATA": ["Metadata-Version: 2.1", "Name: foveate", f"Version: {version}"]
        + [f"Requires-Dist: {need}" for need in needs if "extra ==" not in need],
        "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        "entry_points.txt": ["[console_scripts]", "foveate = foveate.cli.app:main"],
    }.items():
        files[f"{info}/{name}"] = "\n".join([*lines, ""]).encode()
    digests = (base64.urlsafe_b64encode(hashlib.sha256(d).digest()) for d in files.values())
    record = [
        f"{name},sha256={digest.decode().rstrip('=')},{len(data)}\n"
        for (name, data), digest in zip(files.items(), digests, strict=True)
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return f"foveate-{version}-py3-none-any.whl", _zipped(files)
