"""Opens one camera's outputs to files and to stdout."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from foveate.edge.camera import Camera
from foveate.edge.files import real_path
from foveate.edge.lazy_images import preview_of
from foveate.edge.outputs import summary
from foveate.edge.outputs.lines import LogFile, Stdout
from foveate.edge.outputs.outbox import Outbox
from foveate.edge.outputs.pictures import Snapshots, ToReview
from foveate.edge.outputs.settings import STDOUT, Outputs, is_within
from foveate.edge.outputs.sinks import QUEUED_LINES, QUEUED_PICTURES, Kind, Sinks
from foveate.edge.records import FrameResult
from foveate.edge.sources.frames import Frame

REVIEW_EVERY_S = 5.0


class Local:
    def __init__(self, sinks: Sinks, camera: Camera, quota: float, sources: Sequence[Path]) -> None:
        """No quota deletes anything within the `sources`."""
        self._sinks, self._camera, self._quota = sinks, camera, quota
        # The results of a whole file are a finite job, and all of them are wanted.
        self._file_quota = math.inf if sinks.is_lossless else quota
        self._is_source = partial(is_within, sources=sources)
        self._name = camera.name if camera.is_named else None
        self._reviewed_s, self._slot = -math.inf, -1

    def _on(self, kind: Kind, receive: Callable[..., object]) -> None:
        self._sinks.on(kind, self._camera.name, receive)

    def open_lines(self, outputs: Outputs, in_words: bool, when_unread: Callable[[], None]) -> None:
        def lines(name: str, path: str | Path) -> Outbox[bytes]:
            def opened() -> Outbox[bytes]:
                if path == STDOUT:
                    return self._sinks.outbox("stdout", Stdout(when_unread).write, QUEUED_LINES)
                file = LogFile(Path(path), self._file_quota)
                return self._sinks.outbox(name, file.write, QUEUED_LINES, file.close)

            return self._sinks.shared(path if path == STDOUT else real_path(path), opened)

        logs: dict[str, Kind] = {"jsonl": "frame", "events": "event", "arrivals": "arrival"}
        for name, kind in logs.items():
            if path := getattr(outputs, name):
                self._on(kind, partial(_put_json, lines(name, path)))
        if in_words:
            words = lines("stdout", STDOUT)
            self._on("state", lambda result: words.put(summary.of_state(result, self._name)))
            self._on("event", lambda event: words.put(summary.of_event(event, self._name)))

    def open_pictures(self, outputs: Outputs) -> Snapshots | None:
        sinks = self._sinks
        if outputs.video:
            from foveate.edge.outputs.recording import Recording

            ratio = self._camera.recognizer.steps.geometry.detail_ratio
            video = Recording(Path(outputs.video), self._file_quota, ratio, self._is_source)
            outbox = sinks.outbox("video", video.write, QUEUED_PICTURES, video.close)
            self._on("frame", partial(self._record, outbox, video.fps))
        if review := outputs.save_uncertain:

            def opened() -> Outbox:
                save = ToReview(Path(review), self._quota).save
                return sinks.outbox("uncertain", lambda item: save(*item), QUEUED_PICTURES)

            outbox = sinks.shared(("uncertain", real_path(review)), opened)
            self._on("frame", partial(self._keep_for_review, outbox))
        if not (folder := outputs.snapshots):
            return None
        snapshots = partial(Snapshots, Path(folder), self._quota, self._is_source)
        return sinks.shared(("snapshots", real_path(folder)), snapshots)

    def _record(self, outbox: Outbox, fps: int, result: FrameResult, frame: Frame) -> None:
        if (slot := int(frame.scene_s * fps + 1e-6)) > self._slot:
            self._slot = slot
            outbox.put((slot, result, preview_of(frame.image), frame.origin))

    def _keep_for_review(self, outbox: Outbox, result: FrameResult, frame: Frame) -> None:
        is_due = frame.scene_s - self._reviewed_s >= REVIEW_EVERY_S
        if is_due and (unsure := self._camera.unsure()):
            self._reviewed_s, (picture, guess) = frame.scene_s, unsure
            outbox.put((picture, result.time, guess, self._name))


def _put_json(outbox: Outbox[bytes], record: msgspec.Struct, *_: object) -> None:
    outbox.put(msgspec.json.encode(record) + b"\n")
