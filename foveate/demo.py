"""The real camera loop on sample photographs: a budget that tightens, then a tracked object."""

import random
import statistics
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from foveate.calibrate.photos import sample_photos
from foveate.edge.control.budget import Budget
from foveate.edge.images import Image, write_image
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop
from foveate.edge.observer import profile
from foveate.edge.outputs import drawing
from foveate.edge.outputs.summary import of_event
from foveate.edge.records import Event, FrameResult
from foveate.edge.runtime.geometry import resize
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.playback import Playback
from foveate.edge.tracking.visits import Reporting

FPS, PHASE_S = 10, 5
Show = Callable[[str], None]
FRAME_SIZE = (640, 480)
CUP, CUP_SPEED = 160, 24  # pixels, and pixels a frame
ROOMY_FIXATIONS, TIGHT_FIXATIONS = 2.5, 0.15  # a frame, that each budget has room for


class _Views:
    """Ever different windows on the photographs, some easy to recognize and some not."""

    def __init__(self, photos: list[Image]) -> None:
        self._photos, self._number = photos, 0

    def read(self) -> Image:
        view = self._number % (FPS * PHASE_S)  # both phases see the same ones
        photo, chance = self._photos[view % len(self._photos)], random.Random(view)
        self._number += 1
        width = int(min(photo.shape[1], photo.shape[0] * 4 / 3) * chance.uniform(0.7, 1))
        height = width * 3 // 4
        x, y = chance.randint(0, photo.shape[1] - width), chance.randint(0, photo.shape[0] - height)
        return resize(photo[y : y + height, x : x + width], *FRAME_SIZE)

    def skip(self) -> bool:
        self._number += 1
        return True

    def close(self) -> None:
        pass


class _Crossing:
    """A composite: the cup of one photograph slides across the sky of another."""

    def __init__(self, cup: Image, ground: Image) -> None:
        self._cup, self._ground = resize(cup[:, 80:480], CUP, CUP), resize(ground, *FRAME_SIZE)
        self._is_cup = cv2.circle(np.zeros((CUP, CUP), np.uint8), (CUP // 2,) * 2, CUP // 2, 1, -1)
        self._number = 0

    def read(self) -> Image | None:
        frame = cv2.copyMakeBorder(self._ground, 0, 0, CUP, CUP, cv2.BORDER_CONSTANT)
        x = np.clip((self._number - FPS) * CUP_SPEED, 0, FRAME_SIZE[0] + CUP)
        cv2.copyTo(self._cup, self._is_cup, frame[CUP : 2 * CUP, x : x + CUP])
        return frame[:, CUP:-CUP] if self.skip() else None

    def skip(self) -> bool:
        self._number += 1
        return self._number <= FPS * PHASE_S

    def close(self) -> None:
        pass


def _line(second: int, results: list[FrameResult]) -> str:
    tau, fixations, latency = (
        statistics.fmean(getattr(result, name) for result in results)
        for name in ("tau", "new_fixations", "latency_ms")
    )
    last = results[-1]
    budget = last.budget.latency_ms
    return f"{second:6}{budget:11.1f}{latency:12.1f}{tau:6.2f}{fixations:11.2f}  {last.label}"


def _budgets(recognizer: Recognizer, photos: list[Image], show: Show) -> list[Image]:
    costs = profile(recognizer.steps)
    roomy, tight = (
        round(1.2 * costs.glance.mean_ms + fixations * costs.fixation.mean_ms, 1)
        for fixations in (ROOMY_FIXATIONS, TIGHT_FIXATIONS)
    )
    source = Playback("sample photographs", lambda: _Views(photos), FPS)
    show("second  budget ms  latency ms   tau  fixations  last label")
    tiles: dict[tuple[bool, int], Image] = {}
    second: list[FrameResult] = []
    with Loop(
        recognizer,
        source,
        Budget(latency_ms=roomy),
        reuse=False,
        reporting=Reporting(whole_frame=True),
    ) as loop:
        for result in loop:
            if second and (elapsed := result.frame // FPS) > second[0].frame // FPS:
                show(_line(elapsed, second))
                second = []
                if elapsed >= 2 * PHASE_S:
                    break
            second.append(result)
            is_tight = result.budget.latency_ms == tight
            view = result.frame % (FPS * PHASE_S) % len(photos)
            tiles[is_tight, view] = drawing.annotate(loop.image, result, None, drawing.TILE)
            if not is_tight and result.frame + 1 >= FPS * PHASE_S:
                loop.change_budget({"latency_ms": tight})
    return [tiles[key] for key in sorted(tiles)]


class _Visits(Listener):
    def __init__(self, show: Show) -> None:
        self._show = show

    def event(self, event: Event) -> None:
        self._show(of_event(event).decode().rstrip())


def _tracking(recognizer: Recognizer, photos: list[Image], show: Show) -> list[Image]:
    _, cup, _, sky = photos
    source, tiles = Playback("a composite", lambda: _Crossing(cup, sky), FPS, every_frame=True), []
    fixations = 0
    with Loop(recognizer, source, Budget()) as loop:
        loop.listen(_Visits(show))
        for result in loop:
            if result.objects:
                fixations += result.new_fixations
                tiles.append(drawing.annotate(loop.image, result, None, drawing.TILE))
    show(f"It was followed through {len(tiles)} frames, and named with {fixations} fixations.")
    return tiles[:: max(len(tiles) // len(photos), 1)][: len(photos)]


def demo(recognizer: Recognizer, picture: Path, show: Show) -> None:
    photos = sample_photos()
    tiles = _budgets(recognizer, photos, show)
    show("")
    show("A cup crosses a fixed camera (a composite):")
    write_image(picture, drawing.grid(tiles + _tracking(recognizer, photos, show), len(photos)))
