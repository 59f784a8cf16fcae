"""The TOML file that stands in for `run`'s flags."""

import difflib
from collections.abc import Collection
from pathlib import Path

import msgspec

from foveate.edge.errors import FoveateError

MAX_BYTES = 2**20
OFF = ("", "false", "off", "no", "none")
LISTS = ("ignore", "mask", "roi", "size")
PATHS = {
    "events": "events.jsonl",
    "jsonl": "frames.jsonl",
    "snapshots": "seen",
    "save_uncertain": "unsure",
    "video": "seen.mp4",
    "state_dir": "state",
}


def read_config(path: Path, names: Collection[str]) -> dict[str, object]:
    """By the names in `names`, which have underscores. Keys may have hyphens, and any case."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise FoveateError(f"{path} is larger than the limit of 1 MiB for a config file.")
    try:
        found = msgspec.toml.decode(content.decode("utf-8-sig"))
    except UnicodeError:
        raise FoveateError(f"{path} is not UTF-8. Save it with that encoding.") from None
    except msgspec.DecodeError as error:
        raise FoveateError(
            f'{path} is not valid TOML: {error}. Text needs quotes, as in power = "7W".'
        ) from None
    settings: dict[str, object] = {}
    for key, value in found.items():
        name = key.strip().lstrip("-").lower().replace("-", "_")
        if isinstance(value, dict):
            raise FoveateError(f"{path} has a section [{key}]. Put every key at the top level.")
        if name not in names:
            near = difflib.get_close_matches(name, names, 1, 0.5)
            hint = f"Did you mean {near[0].replace('_', '-')!r}?" if near else "See `run --help`."
            raise FoveateError(f"{path} has the unknown key {key!r}. {hint}")
        if name in settings:
            raise FoveateError(f"{path} sets {key!r} twice, in different spellings.")
        settings[name] = value
    return settings


def as_flags(
    path: Path, settings: dict[str, object], switches: Collection[str]
) -> dict[str, object]:
    """Each value as the text that its flag would be given. What is turned off is left out."""
    flags: dict[str, object] = {}
    for name, value in settings.items():
        key, items = name.replace("_", "-"), value if isinstance(value, list) else [value]
        texts = [str(item) for item in items]
        if name not in switches:
            if value is False or (name != "ignore" and str(value).strip().lower() in OFF):
                continue
            if value is True or (name in PATHS and not isinstance(value, str)):
                example = f', as in {key} = "{PATHS[name]}"' if name in PATHS else ""
                raise FoveateError(f"{path}: {key} needs a value{example}, or false.")
        if isinstance(value, list) and name not in LISTS:
            raise FoveateError(f"{path}: {key} takes one value, not a list.")
        if name == "mask" and all(isinstance(item, int) for item in items):
            texts = [",".join(texts)] if texts else []  # the four numbers of a single mask
        flags[name] = texts if name in ("ignore", "mask") else ",".join(texts)
    return flags
