"""The TOML file that stands in for `run`'s flags."""

import difflib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from foveate.edge.errors import FoveateError

MAX_BYTES, MAX_CAMERAS, LONGEST_NAME = 2**20, 32, 64
OFF = ("", "false", "off", "no", "none")
REPEATABLE = ("ignore", "mask", "notify", "notify_label")
LISTS = (*REPEATABLE, "roi", "size")
PATHS = {
    "events": "events.jsonl",
    "arrivals": "arrivals.jsonl",
    "jsonl": "frames.jsonl",
    "snapshots": "seen",
    "save_uncertain": "unsure",
    "video": "seen.mp4",
    "state_dir": "state",
    "history_file": "history.sqlite",
    "mqtt_ca": "ca.crt",
}
EACH_CAMERAS = (
    *("source", "bundle", "tau", "reuse", "fps", "size", "rotate", "roi", "mask", "wait", "loop"),
    *("every_frame", "min_confidence", "smoothing", "gap", "ignore", "whole_frame", "backdrop"),
    *("events", "arrivals", "jsonl", "snapshots", "save_uncertain", "video"),
    *("notify", "notify_label", "notify_cooldown", "motion_source", "hardware_decoder"),
)
ONE_CAMERAS = ("source", "motion_source", "name")  # never the same for several
Flags = dict[str, object]  # each as the text that its flag would be given; None where it is off
Each = TypeVar("Each")


class Config(NamedTuple):
    flags: Flags
    cameras: dict[str, Flags]


def check_camera_names(cameras: Mapping[str, Each]) -> dict[str | None, Each]:
    if not 0 < len(cameras) <= MAX_CAMERAS:
        raise FoveateError(f"A loop serves 1 to {MAX_CAMERAS} cameras, and not {len(cameras)}.")
    seen: dict[str, str] = {}
    for name in cameras:
        if not (name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
            raise FoveateError(
                f"A camera's name has 1 to {LONGEST_NAME} printable characters, unlike {name!r}."
            )
        if (other := seen.setdefault(name.strip().casefold(), name)) != name:
            raise FoveateError(f"The cameras {other!r} and {name!r} need names that differ more.")
    return {name: one for name, one in cameras.items()}


@contextmanager
def about_camera(name: str | None) -> Iterator[None]:
    try:
        yield
    except FoveateError as error:
        if name is None:
            raise
        raise type(error)(f"Camera {name}: {error}") from None


def _document(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise FoveateError(f"{path} is larger than the limit of 1 MiB for a config file.")
    try:
        return msgspec.toml.decode(content.decode("utf-8-sig"))
    except UnicodeError:
        raise FoveateError(f"{path} is not UTF-8. Save it with that encoding.") from None
    except msgspec.DecodeError as error:
        raise FoveateError(
            f'{path} is not valid TOML: {error}. Text needs quotes, as in power = "7W".'
        ) from None


def read_config(path: Path, names: Collection[str], switches: Collection[str] = ()) -> Config:
    """By the names in `names`, which have underscores. Keys may have hyphens, and any case."""
    document, tables = _document(path), dict[str, dict]()
    for key in [key for key in document if key.strip().lower() == "cameras"]:
        found = document.pop(key)
        if not (isinstance(found, dict) and all(isinstance(t, dict) for t in found.values())):
            raise FoveateError(f"{path}: give each camera a table, such as [cameras.gate].")
        if twice := found.keys() & tables.keys():
            raise FoveateError(f"{path} has the camera {min(twice)!r} twice.")
        tables |= found
    config = Config(_flags(str(path), document, names, switches), {})
    for name, table in check_camera_names(tables).items() if tables else ():
        where = f"[cameras.{name}] in {path}"
        config.cameras[str(name)] = own = _flags(where, table, names, switches, EACH_CAMERAS)
        if misplaced := [key.replace("_", "-") for key in own if key not in EACH_CAMERAS]:
            raise FoveateError(
                f"{where} sets {misplaced[0]!r}, which is for all cameras. "
                "Move it above the first table."
            )
        if not own.get("source"):
            raise FoveateError(f'{where} has no source. Add a line such as source = "csi://0".')
    if tables and any(map(config.flags.get, ONE_CAMERAS)):
        raise FoveateError(f"{path} has [cameras] tables, so its top needs no source or name.")
    return config


def _flags(
    where: str,
    table: Flags,
    names: Collection[str],
    switches: Collection[str],
    likely: Collection[str] = (),
) -> Flags:
    flags: Flags = {}
    for key, value in table.items():
        name = key.strip().lstrip("-").lower().replace("-", "_")
        if isinstance(value, dict):
            raise FoveateError(
                f"{where} has a section [{key}]. Only cameras have those, as in [cameras.gate]. "
                "Put every other key at the top level."
            )
        if name not in names:
            near = difflib.get_close_matches(name, likely or names, 1, 0.5)
            hint = f"Did you mean {near[0].replace('_', '-')!r}?" if near else "See `run --help`."
            raise FoveateError(f"{where} has the unknown key {key!r}. {hint}")
        if name in flags:
            raise FoveateError(f"{where} sets {key!r} twice, in different spellings.")
        flags[name] = _as_typed(where, name, value, name in switches)
    return flags


def _as_typed(where: str, name: str, value: object, is_switch: bool) -> object:
    key, items = name.replace("_", "-"), value if isinstance(value, list) else [value]
    texts = [str(item) for item in items]
    if not is_switch:
        is_a_label = name in ("ignore", "notify_label")
        if value is False or (not is_a_label and str(value).strip().lower() in OFF):
            return "0" if name == "notify_cooldown" else None
        if value is True or (name in PATHS and not isinstance(value, str)):
            example = f', as in {key} = "{PATHS[name]}"' if name in PATHS else ""
            raise FoveateError(f"{where}: {key} needs a value{example}, or false.")
    if isinstance(value, list) and name not in LISTS:
        raise FoveateError(f"{where}: {key} takes one value, not a list.")
    if name == "mask" and all(isinstance(item, int) for item in items):
        texts = [",".join(texts)] if texts else []  # the four numbers of a single mask
    return texts if name in REPEATABLE else ",".join(texts)
