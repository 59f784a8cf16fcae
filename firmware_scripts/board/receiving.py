"""Takes a kit in: a tar stream of a plan, and of the files that the board lacks.

Files are stored by their checksum. No name in the stream is ever used as a path.
"""

import json
import re
import shutil
import tarfile
from typing import BinaryIO

from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file, checksum
from foveate.firmware_scripts.board.layout import Layout

PLAN = "plan.json"
SPARE_BYTES = 20 * 10**6
_PLAIN_NAME, _CHECKSUM = re.compile(r"[A-Za-z0-9][\w.+-]*"), re.compile(r"[0-9a-f]{64}")


def sound_objects(layout: Layout) -> list[str]:
    stored = (layout / "objects").glob("[0-9a-f]*")
    return [path.name for path in stored if checksum(path) == path.name]


def bundles_of(plan: dict) -> dict[str, dict[str, str]]:
    """By its folder in a release, the checksum of each bundle's files."""
    return {"bundle": plan["bundle"], **plan.get("camera_bundles", {})}


def files_of(plan: dict) -> dict[str, str]:
    bundles = bundles_of(plan).items()
    bundled = {f"{folder}/{name}": one for folder, files in bundles for name, one in files.items()}
    return {**plan["wheels"], **bundled, "board.pyz": plan["installer"]}


def _check(layout: Layout, plan: dict) -> None:
    named = [*plan["wheels"].items(), ("x", plan["installer"])]
    for folder, files in bundles_of(plan).items():
        named += [
            (folder if folder.startswith("bundle") else "", plan["installer"]),
            *files.items(),
        ]
    for name, digest in named:
        if not (_PLAIN_NAME.fullmatch(name) and _CHECKSUM.fullmatch(digest)):
            raise FoveateError(f"The kit names {name!r}, which is not a plain file name.")
    free = shutil.disk_usage(layout.prefix).free
    if plan["needed_bytes"] and free < (needed := plan["needed_bytes"] + SPARE_BYTES):
        raise FoveateError(
            f"{layout.prefix} has {free / 1e6:.0f} MB free, and this needs {needed / 1e6:.0f} MB."
        )


def receive(layout: Layout, stream: BinaryIO) -> tuple[dict, int]:
    """The plan, and how many bytes came with it."""
    plan: dict = {}
    received = 0
    try:
        with tarfile.open(fileobj=stream, mode="r|") as kit:
            for member in kit:
                content = kit.extractfile(member) if member.isfile() else None
                if content and not plan:
                    _check(layout, plan := json.load(content))
                elif content and member.name in files_of(plan).values():
                    with atomic_file(layout / "objects" / member.name) as scratch:
                        with scratch.open("wb") as file:
                            shutil.copyfileobj(content, file, 2**20)
                        if checksum(scratch) != member.name:
                            raise FoveateError("A file was damaged on its way. Deploy again.")
                    received += member.size
        missing = [
            n for n, digest in files_of(plan).items() if not (layout / "objects" / digest).exists()
        ]
    except (tarfile.TarError, ValueError, KeyError) as error:
        raise FoveateError(
            f"The upload was cut short or damaged ({error}). Deploy again."
        ) from None
    if missing:
        raise FoveateError(f"The upload lacks {missing[0]}. Deploy again.")
    return plan, received
