"""The config and its secrets: in force in `site`, on trial in `proposed`, and kept by each release.

The service can write to `site`, so the deploying user follows no link there.
"""

import contextlib
import errno
import json
import os
import re
import shutil
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.edge.files import write_bytes
from foveate.edge.telemetry.board import detect, usual_camera
from foveate.edge.telemetry.sysroot import sysroot
from foveate.firmware_scripts.board.layout import CONFIG, SECRETS, Layout

Settings = dict[str, str]  # the text of each file
FOR_RELEASE = "release"  # names the release that a proposal belongs to
REPLACED = "foveate.before-rollback.toml"
CAMERA_TABLES = re.compile(r"""(?im)^[ \t]*\[?[ \t]*["']?cameras\b""")
FIRST_CONFIG = """\
# Any flag of `foveate run`. Updates keep this file, and paths start from its folder.
events = "events.jsonl"
view = true
view-address = "127.0.0.1:0"
"""


def _read(path: Path) -> str | None:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), encoding="utf-8-sig") as file:
            return file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise FoveateError(f"{path} is a link. Put the file itself there.") from None
        raise


def read(folder: Path) -> Settings:
    texts = {name: _read(folder / name) for name in (CONFIG, SECRETS)}
    return {name: text for name, text in texts.items() if text is not None}


def _with_setting(text: str, name: str, value: object) -> str:
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    text, found = re.subn(rf"(?im)^[ \t]*{name}[ \t]*=.*$", lambda _: line, text)
    return text if found else f"{text.rstrip()}\n{line}\n"


def planned(present: Settings, plan: dict) -> Settings:
    text, source = plan["config"] or present.get(CONFIG), plan["source"]
    if text is None:
        text, source = FIRST_CONFIG, source or usual_camera(sysroot(), detect(sysroot()))
    if source is not None:
        if CAMERA_TABLES.search(text):
            raise FoveateError(
                "The board's config has [cameras] tables. Change them with --config."
            )
        is_file = source.startswith(("/", "~")) and not source.startswith("/dev/")
        text = _with_setting(_with_setting(text, "source", source), "loop", is_file)
    known = json.loads(present.get(SECRETS, "{}"))
    secrets = {SECRETS: json.dumps(merged)} if (merged := known | plan["secrets"]) != known else {}
    return present | {CONFIG: text} | secrets


def remember(layout: Layout, release: str, settings: Settings) -> None:
    """As they are when it leaves service, with any changes that were made by hand."""
    if read(layout.release(release)) != settings:
        for name, text in settings.items():
            write_bytes(layout.release(release) / name, text.encode(), 0o600)


def set_aside(layout: Layout, present: Settings) -> None:
    """It may have been edited by hand, so a rollback must not lose it."""
    if CONFIG in present:
        write_bytes(layout / "site" / REPLACED, present[CONFIG].encode(), 0o640)


def withdraw(layout: Layout) -> None:
    if layout.proposed.is_symlink():
        layout.proposed.unlink()
    shutil.rmtree(layout.proposed, ignore_errors=True)


def propose(layout: Layout, release: str, present: Settings, wanted: Settings) -> None:
    """What differs takes effect only with a trial that passes."""
    withdraw(layout)
    if not (changes := {n: text for n, text in wanted.items() if text != present.get(n)}):
        return
    layout.proposed.mkdir()
    folder = os.open(layout.proposed, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchmod(folder, 0o2770)
        for name, text in (changes | {FOR_RELEASE: release}).items():
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(name, flags, 0o660, dir_fd=folder), "wb") as file:
                os.fchmod(file.fileno(), 0o660)
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
    finally:
        os.close(folder)


def conclude(layout: Layout) -> None:
    """Puts a proposal in force if its release has become current, even after a power cut."""
    if not layout.proposed.is_symlink():
        with contextlib.suppress(FoveateError, ValueError, NotADirectoryError):
            if [_read(layout.proposed / FOR_RELEASE)] == layout.history()[:1]:
                for name in (SECRETS, CONFIG):
                    with contextlib.suppress(FileNotFoundError):
                        (layout.proposed / name).replace(layout / "site" / name)
                withdraw(layout)
