"""Which outputs are asked for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

from foveate.edge import units
from foveate.edge.errors import FoveateError
from foveate.edge.files import real_path, user_path
from foveate.edge.outputs.lines import older
from foveate.edge.outputs.names import escaped

STDOUT = "-"
LOGS = ("jsonl", "events", "arrivals")
FILES = (*LOGS, "snapshots", "save_uncertain", "video")
EACH_CAMERAS = (*FILES, "notify", "notify_labels", "notify_cooldown_s")


@dataclass(frozen=True)
class Outputs:
    """Named as `run`'s flags are."""

    jsonl: str | Path | None = None
    events: str | Path | None = None
    snapshots: str | Path | None = None
    save_uncertain: str | Path | None = None
    video: str | Path | None = None
    quota_mb: float = 1000  # for each file or folder
    mqtt: str | None = None
    webhook: str | None = None
    metrics: str | None = None
    view: str | None = None  # its address
    token: str | None = None  # without one, the view makes its own
    summary: bool = False  # changes and events in words, on stdout
    history: str | Path | bool = True  # its file. True: in the state folder, if there is one
    arrivals: str | Path | None = None
    arrival_webhook: str | None = None
    notify: Sequence[str] = ()
    notify_labels: Sequence[str] = ()  # all, if none is given
    notify_cooldown_s: float = 60  # for each camera and label
    mqtt_ca: str | Path | None = None
    mqtt_commands: bool = False
    home_assistant: bool = False
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        for name in ("notify", "notify_labels"):
            if isinstance(given := getattr(self, name), str):
                object.__setattr__(self, name, (given,))
        if self.notify_cooldown_s:
            units.DURATION.check(self.notify_cooldown_s)
        for name in ("mqtt_ca", "mqtt_commands", "home_assistant"):
            if getattr(self, name) and not self.mqtt:
                raise FoveateError(f"--{name.replace('_', '-')} needs a broker. Give --mqtt.")

    def of_camera(self, own: "Outputs | None") -> "Outputs":
        """With whole paths. What a camera's `own` leave at their defaults is taken from these."""
        changed = {
            field.name: value
            for field in (fields(own) if own else ())
            if (value := getattr(own, field.name)) not in (field.default, getattr(self, field.name))
        }
        if misplaced := changed.keys() - EACH_CAMERAS:
            raise FoveateError(f"`{min(misplaced)}` is for all cameras, and not for one.")
        given = {name: changed.get(name, getattr(self, name)) for name in FILES}
        changed |= {n: user_path(path) for n, path in given.items() if path and path != STDOUT}
        return replace(self, **changed)


def with_own_videos(each: Mapping[str | None, Outputs]) -> list[Outputs]:
    """Where cameras would share a video, each one's name is added to it."""
    users = Counter(one.video for one in each.values())

    def own(name: str, outputs: Outputs) -> Outputs:
        if not outputs.video or users[outputs.video] == 1:
            return outputs
        video = Path(outputs.video)
        return replace(outputs, video=video.with_stem(f"{video.stem}-{escaped(name)}"))

    return [own(name or "", outputs) for name, outputs in each.items()]


def is_within(path: Path, sources: Sequence[Path]) -> bool:
    return any(real_path(path).is_relative_to(real_path(source)) for source in sources)


def check_apart(each: Sequence[Outputs], sources: Sequence[Path]) -> None:
    """Cameras may share a log. No two kinds of output may, and none may touch a source."""
    chosen = ((name, getattr(one, name)) for one in each for name in LOGS)
    logs = [path for _, path in {(n, real_path(p)) for n, p in chosen if p and p != STDOUT}]
    videos = [real_path(one.video) for one in each if one.video]
    files = [*logs, *map(older, logs), *videos]
    for source in sources:
        is_video_read = any(video.exists() and is_within(video, [source]) for video in videos)
        if real_path(source) in files or is_video_read:
            raise FoveateError(f"An output would write into the source, {source}.")
    if len(set(files)) < len(files):
        raise FoveateError(
            "--jsonl, --events, --arrivals and --video each need a file of their own."
        )
