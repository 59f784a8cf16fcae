"""Files that appear whole or not at all. A board's installer uses this with no other package."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foveate.edge.errors import FoveateError

SHARED_CACHE = "FOVEATE_SHARED_CACHE"  # another user's `cache_folder`, which is only read
VARIABLE = re.compile(r"\$\{(\w+)\}")


def variable(name: str) -> str:
    if name not in os.environ:
        raise FoveateError(f"The environment variable {name} is not set.")
    return os.environ[name]


def with_variables(text: str) -> str:
    """Replaces $NAME and ${NAME}. For passwords there is `secrets.expand`."""
    for name in VARIABLE.findall(text):
        variable(name)  # `expandvars` would leave an unset one as it is
    return os.path.expandvars(text)


def user_path(typed: str | Path) -> Path:
    """As a shell would read it, since none has seen a config file or `--out=~/x`."""
    path = Path(typed)
    if not os.path.lexists(path):
        path = Path(os.path.expanduser(with_variables(str(typed))))  # noqa: PTH111 (Path's raises)
    real_path(path)
    return path


def real_path(path: str | Path) -> Path:
    real = Path(os.path.realpath(path))
    if any(map(os.path.islink, (real, *real.parents))):
        raise FoveateError(f"{path} is a link that leads back to itself.")
    return real


def scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}")


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes `path` on success."""
    scratch = scratch_beside(path)
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, mode: int = 0o666) -> None:
    with atomic_file(path) as scratch:
        scratch.touch(mode)
        scratch.write_bytes(content)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveate"


def bundle_of_cameras(name: str) -> str:
    """The folder in a board's release for a bundle that the config gives to some cameras."""
    return f"bundle-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}"


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
