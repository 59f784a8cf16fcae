"""Builds runtimes and releases from stored files, and removes those that are no longer needed."""

import compileall
import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

from foveate.edge.files import scratch_beside, write_bytes
from foveate.firmware_scripts.board.layout import Layout
from foveate.firmware_scripts.board.receiving import bundles_of, files_of

ENGINES = "*/engines/*.engine"
NEVER_IMPORTED = re.compile(r"onnxruntime/(transformers|tools|quantization)|/lexers/|/tests?/")


def _name(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def runtime_name(wheels: dict[str, str], python: list[int]) -> str:
    return _name(wheels, python)


def _flush(folder: Path) -> None:
    subprocess.run(["sync", "--file-system", folder], check=True)


def build_runtime(layout: Layout, plan: dict) -> str:
    """An environment in which the system's packages show through. It needs no pip on the board."""
    name = runtime_name(plan["wheels"], list(sys.version_info[:2]))
    if not (folder := layout / "runtimes" / name).exists():
        scratch = scratch_beside(folder)
        venv.create(scratch, system_site_packages=True, symlinks=True)
        packages = next(scratch.glob("lib/python*/site-packages"))
        for digest in plan["wheels"].values():
            with zipfile.ZipFile(layout / "objects" / digest) as wheel:
                wheel.extractall(packages)
        # The service cannot write here, and would otherwise compile at every start.
        compileall.compile_dir(packages, rx=NEVER_IMPORTED, quiet=2)
        _flush(scratch)
        scratch.rename(folder)
    return name


def name_after(earlier: str | None, plan: dict, runtime: str) -> str:
    return _name(earlier, runtime, *bundles_of(plan).values())


def _described(plan: dict, runtime: str) -> dict:
    described = {key: plan[key] for key in ("model", "backend", "camera_bundles") if plan.get(key)}
    return described | {"runtime": runtime, "objects": sorted(files_of(plan).values())}


def holds(layout: Layout, name: str, plan: dict, runtime: str) -> bool:
    return layout.described(name) == _described(plan, runtime)


def build_release(layout: Layout, name: str, plan: dict, runtime: str) -> None:
    """Its bundles are links to the stored files. Linking anew mends one that was damaged."""
    for folder, files in bundles_of(plan).items():
        for file, digest in files.items():
            path, stored = layout.release(name) / folder / file, layout / "objects" / digest
            if not (path.exists() and path.samefile(stored)):
                os.link(stored, scratch := scratch_beside(path))
                scratch.replace(path)
    content = json.dumps(_described(plan, runtime)).encode()
    path = layout.release(name) / "release.json"
    if not path.exists() or path.read_bytes() != content:
        write_bytes(path, content)
        _flush(path)


def prune(layout: Layout, files_too: bool) -> None:
    """After a failure the uploaded files stay, so that the next attempt need not send them."""
    kept = {name: layout.described(name) for name in layout.history()}
    objects = {digest for described in kept.values() for digest in described["objects"]}
    wanted = {"releases": set(kept), "runtimes": {each["runtime"] for each in kept.values()}}
    for folder, names in wanted.items():
        for entry in (layout / folder).iterdir():
            if entry.name not in names and (
                files_too or folder == "releases" or entry.name[0] == "."
            ):
                entry.rename(doomed := scratch_beside(entry))  # half of one must never look whole
                shutil.rmtree(doomed, ignore_errors=True)
    engines = [*layout.cache.glob(ENGINES), *layout.service_cache.glob(ENGINES)]
    engines = [path for path in engines if os.path.realpath(path) == str(path)]  # behind no link
    for path in (*(layout / "objects").iterdir(), *engines):
        if path.name[0] == "." or (files_too and path.stem not in objects):
            with contextlib.suppress(PermissionError):
                path.unlink()
