"""All that one board needs, as a tar stream. SSH, Ansible and `flash` deliver the same one."""

import hashlib
import io
import json
import os
import re
import tarfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from foveate.edge.files import VARIABLE, bundle_of_cameras, checksum
from foveate.edge.runtime.bundle import MANIFEST, Bundle
from foveate.firmware_scripts import archives
from foveate.firmware_scripts.board.receiving import PLAN
from foveate.firmware_scripts.board.releases import runtime_name
from foveate.firmware_scripts.facts import Facts
from foveate.firmware_scripts.wheels import dependency_wheels

EACH_MACHINES_OWN = re.compile(r"HOME|USER|LOGNAME|HOSTNAME|PATH|PWD|TMPDIR|XDG_\w+")
HEALTH_S = 30.0
COMPILED_GROWTH = 1.3  # of a runtime, by its bytecode


@dataclass(frozen=True)
class Shipment:
    """What is the same for every board."""

    name: str  # as the user gave it
    bundle: Bundle
    config: str | None = None
    source: str | None = None
    health_s: float = HEALTH_S
    camera_bundles: dict[str, Bundle] = field(default_factory=dict)  # as the config names them

    def secrets(self) -> dict[str, str]:
        """The variables that the settings name. One that is not set here stays as it is there."""
        lines = [self.source or "", *(self.config or "").splitlines()]
        used = "\n".join(line for line in lines if not line.lstrip().startswith("#"))
        names = (name for name in VARIABLE.findall(used) if not EACH_MACHINES_OWN.fullmatch(name))
        return {name: os.environ[name] for name in names if name in os.environ}


def _size(content: Path | bytes) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def _opened(content: Path | bytes) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _unpacked_size(wheel: Path | bytes) -> int:
    with _opened(wheel) as file, zipfile.ZipFile(file) as archive:
        return sum(entry.file_size for entry in archive.infolist())


class Kit:
    def __init__(self, shipment: Shipment, facts: Facts) -> None:
        manifest, others = shipment.bundle.manifest, shipment.camera_bundles.items()
        facts.check_supported()
        for name, one in ((shipment.name, shipment.bundle), *others):
            facts.check_suits(one.manifest.target, name)
        self._contents: dict[str, Path | bytes] = {}
        wheels: dict[str, Path | bytes] = {path.name: path for path in dependency_wheels(facts)}
        wheels.update([archives.wheel()])
        self._plan: dict = {
            "model": manifest.description,
            "backend": "tensorrt" if manifest.target == "jetson" else "cpu",
            "installer": self._add(archives.installer()),
            "wheels": {name: self._add(content) for name, content in wheels.items()},
            "bundle": self._add_bundle(shipment.bundle),
            "camera_bundles": {bundle_of_cameras(n): self._add_bundle(one) for n, one in others},
            "config": shipment.config,
            "source": shipment.source,
            "secrets": shipment.secrets(),
            "health_s": shipment.health_s,
        }
        self._missing = {d: c for d, c in self._contents.items() if d not in facts.objects}
        needed = sum(map(_size, self._missing.values()))
        if manifest.target == "jetson":  # an engine is about as large as its graph
            needed *= 2
        if runtime_name(self._plan["wheels"], facts.python) not in facts.runtimes:
            needed += int(COMPILED_GROWTH * sum(map(_unpacked_size, wheels.values())))
        self._plan["needed_bytes"] = needed

    def _add_bundle(self, bundle: Bundle) -> dict[str, str]:
        folder, manifest = bundle.folder, bundle.manifest
        verified = {name: manifest.checksums[name] for name in manifest.files()}  # on opening it
        self._contents |= {digest: folder / name for name, digest in verified.items()}
        return {MANIFEST: self._add(folder / MANIFEST), **verified}

    def _add(self, content: Path | bytes) -> str:
        digest = (
            checksum(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
        )
        self._contents[digest] = content
        return digest

    def write(self, stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="w|", bufsize=2**20) as kit:
            for name, content in {PLAN: json.dumps(self._plan).encode(), **self._missing}.items():
                member = tarfile.TarInfo(name)
                member.size = _size(content)
                with _opened(content) as file:
                    kit.addfile(member, file)
