"""Where things lie under the prefix."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.edge.files import SHARED_CACHE, real_path, write_bytes

SYSTEM_PREFIX, USER_PREFIX = "/opt/foveate", "~/.local/share/foveate"
PYTHON = "/usr/bin/python3"  # the one that the system's numpy, OpenCV and TensorRT belong to
CONFIG, SECRETS = "foveate.toml", "secrets.json"
SOURCE = "FOVEATE_SOURCE"  # carries the camera that `doctor --host` is to try
FORMAT = 1


@dataclass(frozen=True)
class Layout:
    """The service can write to `site` and `run`. All code is the deploying user's."""

    prefix: Path

    @classmethod
    def at(cls, prefix: str | None) -> "Layout":
        """With none given, the system's if it is in use, and else the user's own."""
        if not prefix:
            prefix = SYSTEM_PREFIX if cls(Path(SYSTEM_PREFIX)).marker.exists() else USER_PREFIX
        if not prefix.isprintable():
            raise FoveateError("The prefix cannot hold control characters.")
        return cls(real_path(Path(prefix).expanduser()))

    def __truediv__(self, name: str) -> Path:
        return self.prefix / name

    @property
    def marker(self) -> Path:
        return self / ".foveate"

    @property
    def installer(self) -> Path:
        return self / "board.pyz"

    @property
    def log(self) -> Path:
        return self / "site/foveate.log"

    @property
    def keeper(self) -> Path:
        return self / "run/keeper"

    @property
    def proposed(self) -> Path:
        """A config and secrets that are on trial."""
        return self / "site/proposed"

    @property
    def cache(self) -> Path:
        return self / "cache"

    @property
    def service_cache(self) -> Path:
        return self / "site/cache"

    @property
    def loop_flags(self) -> list[str]:
        """What the command of a keeper's loop ends with."""
        return [f"--state-dir={self / 'site'}", "--wait"]

    def socket(self, pid: int) -> Path:
        return self / f"run/{pid}.sock"

    def claim(self) -> None:
        """A folder with other things in it is never taken over, nor later removed."""
        self.prefix.mkdir(parents=True, exist_ok=True)
        if not self.marker.exists():
            if {entry.name for entry in self.prefix.iterdir()} - {"lost+found"}:
                raise FoveateError(f"{self.prefix} holds other files. Choose another --prefix.")
            self.marker.touch()
        for name in ("objects", "releases", "runtimes", "bin", "cache"):
            (self / name).mkdir(exist_ok=True)
        for name in ("site", "run"):
            (self / name).mkdir(0o770, exist_ok=True)

    def history(self) -> list[str]:
        """The release that has passed its trial, then the ones before it.

        The service writes this list, so it can only choose among those that were installed.
        """
        try:
            names = json.loads((path := self / "site/releases.json").read_bytes())["releases"]
            installed = {found.parent.name for found in self.prefix.glob("releases/*/release.json")}
            return [name for name in names if name in installed]
        except FileNotFoundError:
            return []
        except (ValueError, KeyError, TypeError):
            raise FoveateError(f"{path} is damaged. Remove it, and deploy again.") from None

    def record(self, releases: list[str]) -> None:
        content = json.dumps({"foveate_format": FORMAT, "releases": releases})
        write_bytes(self / "site/releases.json", content.encode())

    def current(self) -> str:
        if not (releases := self.history()):
            raise FoveateError(f"Nothing is deployed in {self.prefix}. Is the --prefix right?")
        return releases[0]

    def release(self, name: str) -> Path:
        return self / "releases" / name

    def described(self, name: str) -> dict:
        return json.loads((self.release(name) / "release.json").read_bytes())

    def command(self, release: str, *arguments: object) -> list[str]:
        python = self / "runtimes" / self.described(release)["runtime"] / "bin/python"
        return [str(python), "-I", "-B", "-m", "foveate", *map(str, arguments)]

    def loop_command(self, release: str, config: Path) -> list[str]:
        bundle = self.release(release) / "bundle"
        return self.command(release, "run", bundle, f"--config={config}", *self.loop_flags)

    def environment(self, as_service: bool = False) -> dict[str, str]:
        """Engines are code, so the service reads the user's cache, but never the reverse."""
        ours = {"FOVEATE_RUNTIME_DIR": self / "run", "XDG_CACHE_HOME": self.cache}
        if as_service:
            ours |= {"XDG_CACHE_HOME": self.service_cache, SHARED_CACHE: self.cache / "foveate"}
        kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return kept | {name: str(path) for name, path in ours.items()} | {"PYTHONNOUSERSITE": "1"}
