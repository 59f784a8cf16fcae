"""Whatever follows a camera loop. It is called from the loop's thread, and must not wait."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foveate.edge.records import Event, FrameResult
    from foveate.edge.sources.frames import Frame


class Listener:
    def reads_results(self, camera: str) -> bool:
        """Whether it needs a result for each frame, even for those that tracking does not read."""
        return False

    def frame(self, result: FrameResult, frame: Frame) -> None:
        """The frame's image is never changed afterwards, so it may be kept."""

    def event(self, event: Event) -> None:
        pass

    def arrival(self, event: Event) -> None:
        """An object has been named. Its visit, with the same id, comes to `event` at its end."""

    def beat(self) -> None:
        """The loop is alive. Called at least twice a second while it waits, even for a camera."""

    def close(self) -> None:
        pass
