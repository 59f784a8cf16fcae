"""Opens the outputs that were asked for, and feeds them from the loop."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from foveate.edge.camera import Camera
from foveate.edge.files import user_path
from foveate.edge.history.database import FILE, default_folder
from foveate.edge.history.store import History
from foveate.edge.listener import Listener
from foveate.edge.outputs.local import Local
from foveate.edge.outputs.outbox import Outbox
from foveate.edge.outputs.pictures import Snapshots, for_history
from foveate.edge.outputs.receivers import Receivers
from foveate.edge.outputs.settings import STDOUT, Outputs
from foveate.edge.outputs.sinks import QUEUED_LINES, Sinks
from foveate.edge.outputs.tokens import link, view_token
from foveate.edge.progress import log
from foveate.edge.records import NONE, Event, FrameResult
from foveate.edge.service import TURN
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.tracker import MOST_TRACKS

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

QUEUED_SNAPSHOTS = MOST_TRACKS  # all their visits may end at once
SAVING_S = 6.0  # that is left to those, at the end of a run


class Dispatch(Listener):
    def __init__(
        self,
        loop: "Loop",
        outputs: Outputs,
        each: Mapping[Camera, Outputs] | None = None,
        sources: Sequence[Path] = (),
    ) -> None:
        """`each` has the cameras' own files and notifications, where they differ from `outputs`."""
        self._loop, each = loop, each or dict.fromkeys(loop.cameras, outputs)
        self._cameras = {camera.name: camera for camera in loop.cameras}
        self._visits = Counter[tuple[str, str]]()  # by camera and label
        self._logged = {camera.name for camera, own in each.items() if own.jsonl}
        self._states: dict[str, str] = {}
        with ExitStack() as stack:
            self._sinks = Sinks(stack, all(camera.source.every_frame for camera in loop.cameras))
            self._history = self._open_history(outputs)
            self._snapshots = self._open_local(outputs, each, sources)
            self._receivers = receivers = Receivers(loop, self._sinks, self._history)
            receivers.open_mqtt(outputs)
            receivers.open_webhooks(outputs)
            receivers.open_notifications(each)
            self._open_pages(outputs)
            self._keeps_pictures = bool(self._history.path or outputs.view)
            self._is_kept = bool(self._keeps_pictures or receivers.couriers)
            # Last, so that it is flushed first, into the others.
            name = "snapshots" if any(self._snapshots.values()) else "history"
            self._saving = Outbox(name, self._save, QUEUED_LINES, self._sinks.is_lossless)
            self._sinks.counted.append(self._saving)
            stack.callback(self._saving.close, flush_s=SAVING_S)
            self._sinks.stack = stack.pop_all()

    def _open_history(self, outputs: Outputs) -> History:
        path = history_file(outputs, self._loop.state_folder)
        is_ours = path is None or outputs.history is True or path.parent == default_folder()
        history = History(path, 1e6 * outputs.quota_mb, is_chosen=not is_ours)
        self._sinks.stack.callback(history.close)
        self._loop.history = history.path and history.path.absolute()
        return history

    def _open_local(
        self, outputs: Outputs, each: Mapping[Camera, Outputs], sources: Sequence[Path]
    ) -> dict[str, Snapshots | None]:
        is_taken = any(one.jsonl or STDOUT in (one.events, one.arrivals) for one in each.values())
        snapshots = {}
        for camera, own in each.items():
            local = Local(self._sinks, camera, 1e6 * outputs.quota_mb, sources)
            local.open_lines(own, outputs.summary and not is_taken, self._loop.stop)
            snapshots[camera.name] = local.open_pictures(own)
        return snapshots

    def _open_pages(self, outputs: Outputs) -> None:
        if not (outputs.view or outputs.metrics):
            return
        from foveate.edge.view.pages import Pages
        from foveate.edge.view.server import Server, assets_of

        pages, stack = Pages(self._loop, self._history, self._metrics), self._sinks.stack
        if outputs.metrics:
            server = Server(outputs.metrics, outputs.token, pages.metrics_routes())
            stack.callback(server.close)
            log.info("Metrics: %s/metrics", server.url)
        if outputs.view:
            token = outputs.token or view_token(self._loop.state_folder)
            server = Server(
                outputs.view, token, pages.view_routes(), assets_of("foveate.edge.view")
            )
            stack.callback(server.close)
            self._loop.view, self._loop.view_token = server.url, server.token
            # The user's own token is never shown, and a board's log goes to the system's journal.
            is_shown = not outputs.token and not {TURN, "JOURNAL_STREAM"} & os.environ.keys()
            unshown = f"{server.url}/ (`foveate view` gives the link, with its token)"
            log.info("Live view: %s", link(server.url, token) if is_shown else unshown)

    def _lost(self) -> Counter[str]:
        lost = Counter[str]()
        for output in self._sinks.counted:
            lost[output.name] += output.lost
        return lost

    def _metrics(self) -> bytes:
        from foveate.edge.outputs.metrics import exposition

        waiting = {courier.name: courier.waiting() for courier in self._receivers.couriers}
        return exposition(self._loop.status(), dict(self._visits), self._lost(), waiting)

    def _save(self, event: Event) -> None:
        """The file is in place before any message names it, and a full disk stops no message."""
        camera = self._cameras[event.camera or ""]
        try:
            if event.picture is not None and (snapshots := self._snapshots[camera.name]):
                label = f"{camera.name}-" * camera.is_named + (event.label or "")
                event.snapshot = str(snapshots.save(event.picture, event.time, label))
        finally:
            self._store(event)

    def _store(self, event: Event) -> None:
        plain, couriers = msgspec.structs.replace(event), self._receivers.couriers  # no picture
        self._sinks.tell("event", event.camera, plain)
        unstored: Event | None = plain
        try:
            if self._is_kept:
                pictures = for_history(event) if self._keeps_pictures else None
                self._history.add(plain, pictures, [courier.receiver for courier in couriers])
            unstored = None
        finally:
            for courier in couriers:
                courier.wake(unstored)

    def reads_results(self, camera: str) -> bool:
        return camera in self._logged

    def frame(self, result: FrameResult, frame: Frame) -> None:
        self._sinks.tell("frame", result.camera, result, frame)
        if result.state != self._states.get(result.camera):
            self._states[result.camera] = result.state
            self._sinks.tell("state", result.camera, result)
        self._receivers.show(self._cameras[result.camera], result.state)

    def arrival(self, event: Event) -> None:
        self._sinks.tell("arrival", event.camera, event)

    def event(self, event: Event) -> None:
        camera = self._cameras[event.camera or ""]
        if event.event == "visit":
            self._visits[camera.name, event.label or ""] += 1
        if event.event == "camera_down":
            self._states.pop(camera.name, None)
            self._receivers.show(camera, event.event)
        elif camera.connection == "ended":
            self._receivers.show(camera, NONE)
        has_room = self._sinks.is_lossless or len(self._saving) < QUEUED_SNAPSHOTS
        self._saving.put(event if has_room else msgspec.structs.replace(event))

    def beat(self) -> None:
        self._receivers.beat()

    def close(self) -> None:
        sinks = self._sinks
        sinks.stack.close()
        lacks_any = any(self._lost().values()) or any(c.left for c in self._receivers.couriers)
        has_failed = any(output.has_failed for output in sinks.counted)
        self._loop.incomplete |= has_failed or (sinks.is_lossless and lacks_any)


def history_file(outputs: Outputs, state_folder: Path | None) -> Path | None:
    if isinstance(outputs.history, bool):
        return state_folder / FILE if outputs.history and state_folder else None
    return user_path(outputs.history)
