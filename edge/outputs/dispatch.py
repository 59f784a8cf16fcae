"""Opens the outputs that were asked for, and feeds them from the loop."""

import math
import os
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.files import real_path, user_path
from foveate.edge.listener import Listener
from foveate.edge.outputs import summary
from foveate.edge.outputs.lines import LogFile, Stdout, older
from foveate.edge.outputs.outbox import Outbox
from foveate.edge.outputs.pictures import Snapshots, ToReview
from foveate.edge.outputs.tokens import link, view_token
from foveate.edge.progress import log
from foveate.edge.records import Event, FrameResult
from foveate.edge.service import TURN
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.tracker import MOST_TRACKS

if TYPE_CHECKING:
    from foveate.edge.loop import Loop
    from foveate.edge.outputs.mqtt import Mqtt
    from foveate.edge.view.pages import Pages

QUEUED_LINES, QUEUED_PICTURES = 1000, 4
QUEUED_SNAPSHOTS = MOST_TRACKS  # all their visits may end at once
REVIEW_EVERY_S = 5.0
STDOUT = "-"
PATHS = ("jsonl", "events", "snapshots", "save_uncertain", "video")


@dataclass(frozen=True)
class Outputs:
    """Named as `run`'s flags are."""

    jsonl: str | Path | None = None
    events: str | Path | None = None
    snapshots: str | Path | None = None
    save_uncertain: str | Path | None = None
    video: str | Path | None = None
    quota_mb: float = 1000  # for each of the above
    mqtt: str | None = None
    webhook: str | None = None
    metrics: str | None = None
    view: str | None = None  # its address
    token: str | None = None  # without one, the view makes its own
    summary: bool = False  # changes and events in words, on stdout

    def with_whole_paths(self) -> "Outputs":
        given = {name: getattr(self, name) for name in PATHS}
        whole: dict[str, Any] = {n: user_path(p) for n, p in given.items() if p and p != STDOUT}
        return replace(self, **whole)

    def check_apart_from(self, source: Path | None) -> None:
        logs = [Path(file) for file in (self.jsonl, self.events) if file and file != STDOUT]
        written = [*logs, *map(older, logs), *([Path(self.video)] if self.video else [])]
        files = list(map(real_path, written))
        is_video_read = self.video and files[-1].exists() and _is_within(files[-1], source)
        if source and (real_path(source) in files or is_video_read):
            raise FoveateError(f"An output would write into the source, {source}.")
        if len(set(files)) < len(files):
            raise FoveateError("--jsonl, --events and --video each need a file of their own.")


def _is_within(path: Path, source: Path | None) -> bool:
    return source is not None and real_path(path).is_relative_to(real_path(source))


class Dispatch(Listener):
    def __init__(self, loop: "Loop", outputs: Outputs, source: Path | None = None) -> None:
        """No quota deletes the file or folder `source`."""
        self._loop, self._lossless, self._source = loop, loop.source.every_frame, source
        self._quota = 1e6 * outputs.quota_mb
        # The results of a whole file are a finite job, and all of them are wanted.
        self._file_quota = math.inf if self._lossless else self._quota
        self.visits: Counter[str] = Counter()
        self._counted: list[Outbox | Mqtt] = []
        self._on_frame: list[Callable[[FrameResult, Frame], object]] = []
        self._on_state: list[Callable[[FrameResult], object]] = []
        self._on_event: list[Callable[[Event], object]] = []
        self._state: str | None = None
        self._reviewed_s, self._slot = -math.inf, -1
        self._stdout: Outbox[bytes] | None = None
        self._saving: Outbox[Event] | None = None
        self._mqtt: Mqtt | None = None
        self._pages: Pages | None = None
        with ExitStack() as self._stack:
            self._open_lines(outputs)
            self._open_receivers(outputs)
            self._open_pages(outputs)
            self._open_pictures(outputs)  # last, so that it is flushed first, into the others
            self._stack = self._stack.pop_all()

    def lost(self) -> dict[str, int]:
        return {output.name: output.lost for output in self._counted}

    def _outbox(
        self,
        name: str,
        deliver: Callable[[Any], object],
        length: int,
        close: Callable[[], object] = lambda: None,
        retry: bool = False,
    ) -> Outbox:
        outbox = Outbox(name, deliver, length, self._lossless and not retry, retry)
        self._stack.callback(outbox.close, close)
        self._counted.append(outbox)
        return outbox

    def _lines(self, name: str, path: str | Path) -> Outbox[bytes]:
        if path == STDOUT:
            if self._stdout is None:
                self._stdout = self._outbox("stdout", Stdout(self._loop.stop).write, QUEUED_LINES)
            return self._stdout
        file = LogFile(Path(path), self._file_quota)
        return self._outbox(name, file.write, QUEUED_LINES, file.close)

    def _open_lines(self, outputs: Outputs) -> None:
        if outputs.jsonl:
            results = self._lines("jsonl", outputs.jsonl)
            self._on_frame.append(
                lambda result, _: results.put(msgspec.json.encode(result) + b"\n")
            )
        if outputs.events:
            events = self._lines("events", outputs.events)
            self._on_event.append(lambda event: events.put(msgspec.json.encode(event) + b"\n"))
        if outputs.summary and not (outputs.jsonl or outputs.events == STDOUT):
            words = self._lines("stdout", STDOUT)
            self._on_state.append(lambda result: words.put(summary.of_state(result)))
            self._on_event.append(lambda event: words.put(summary.of_event(event)))

    def _open_receivers(self, outputs: Outputs) -> None:
        if outputs.mqtt:
            from foveate.edge.outputs.mqtt import Mqtt

            self._mqtt = mqtt = Mqtt(outputs.mqtt)
            self._stack.callback(mqtt.close)
            self._counted.append(mqtt)
            self._on_state.append(lambda result: mqtt.state(result.state))
            self._on_event.append(mqtt.event)
        if outputs.webhook:
            from foveate.edge.outputs.webhook import Webhook

            post = Webhook(outputs.webhook).post
            self._on_event.append(self._outbox("webhook", post, QUEUED_LINES, retry=True).put)

    def _open_pages(self, outputs: Outputs) -> None:
        if not (outputs.view or outputs.metrics):
            return
        from foveate.edge.view.pages import Pages
        from foveate.edge.view.server import Server

        pages = Pages(self._loop, self.visits, self.lost)
        if outputs.metrics:
            server = Server(outputs.metrics, outputs.token, pages.metrics_routes())
            self._stack.callback(server.close)
            log.info("Metrics: %s/metrics", server.url)
        if outputs.view:
            token = outputs.token or view_token(self._loop.state_folder)
            server = Server(outputs.view, token, pages.view_routes())
            self._stack.callback(server.close)
            self._pages, self._loop.view, self._loop.view_token = pages, server.url, server.token
            # The user's own token is never shown, and a board's log goes to the system's journal.
            is_shown = not outputs.token and not {TURN, "JOURNAL_STREAM"} & os.environ.keys()
            unshown = f"{server.url}/ (`foveate view` gives the link, with its token)"
            log.info("Live view: %s", link(server.url, token) if is_shown else unshown)

    def _open_pictures(self, outputs: Outputs) -> None:
        if outputs.video:
            from foveate.edge.outputs.recording import Recording

            ratio = self._loop.recognizer.steps.geometry.detail_ratio
            video = Recording(Path(outputs.video), self._file_quota, ratio, self._is_source)
            self._video = self._outbox("video", video.write, QUEUED_PICTURES, video.close)
            self._on_frame.append(partial(self._record, video.fps))
        if outputs.save_uncertain:
            save = ToReview(Path(outputs.save_uncertain), self._quota).save
            self._review = self._outbox("uncertain", lambda item: save(*item), QUEUED_PICTURES)
            self._on_frame.append(self._keep_for_review)
        if outputs.snapshots:
            self._snapshots = Snapshots(Path(outputs.snapshots), self._quota, self._is_source)
            self._saving = self._outbox("snapshots", self._save, QUEUED_SNAPSHOTS)

    def _is_source(self, path: Path) -> bool:
        return _is_within(path, self._source)

    def _record(self, fps: int, result: FrameResult, frame: Frame) -> None:
        if (slot := int(frame.scene_s * fps + 1e-6)) > self._slot:
            self._slot = slot
            self._video.put((slot, result, frame.image, frame.origin))

    def _keep_for_review(self, result: FrameResult, frame: Frame) -> None:
        is_due = frame.scene_s - self._reviewed_s >= REVIEW_EVERY_S
        if is_due and (unsure := self._loop.camera.unsure()):
            self._reviewed_s, (picture, guess) = frame.scene_s, unsure
            self._review.put((picture, result.time, guess))

    def _save(self, event: Event) -> None:
        """The file is in place before any message names it, and a full disk stops no message."""
        try:
            if event.picture is not None:
                path = self._snapshots.save(event.picture, event.time, event.label or "")
                event.snapshot = str(path)
        finally:
            self._announce(event)

    def _announce(self, event: Event) -> None:
        if self._pages:
            self._pages.remember(event)
        plain = msgspec.structs.replace(event)  # so that no queue holds on to the picture
        for receive in self._on_event:
            receive(plain)

    def frame(self, result: FrameResult, frame: Frame) -> None:
        for receive in self._on_frame:
            receive(result, frame)
        if result.state != self._state:
            self._state = result.state
            for notice in self._on_state:
                notice(result)

    def event(self, event: Event) -> None:
        if event.event == "visit":
            self.visits[event.label or ""] += 1
        elif event.event == "camera_down":
            self._state = None
            if self._mqtt:
                self._mqtt.state(event.event)
        if self._saving is not None and (self._lossless or len(self._saving) < QUEUED_SNAPSHOTS):
            self._saving.put(event)
        else:
            self._announce(event)

    def close(self) -> None:
        self._stack.close()
        has_failed = any(isinstance(o, Outbox) and o.has_failed for o in self._counted)
        self._loop.incomplete = has_failed or (self._lossless and any(self.lost().values()))
