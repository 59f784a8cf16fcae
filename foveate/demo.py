"""The real camera loop on sample photographs: a budget that tightens, then a tracked object."""

import random
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from foveate.calibrate.photos import sample_photos
from foveate.edge.camera import Camera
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
from foveate.edge.sources.frames import Shot
from foveate.edge.sources.playback import Playback, Shots
from foveate.edge.tracking.visits import Reporting

FPS, PHASE_S = 10, 5
Show = Callable[[str], None]
FRAME_SIZE = (640, 480)
CUP, CUP_SPEED = 160, 24  # pixels, and pixels a frame
ROOMY_FIXATIONS, TIGHT_FIXATIONS = 2.5, 0.15  # a frame, that each budget has room for


def _view(photos: list[Image], number: int) -> Image:
    """Ever different windows on the photographs, some easy to recognize and some not."""
    photo, chance = photos[number % len(photos)], random.Random(number)
    width = int(min(photo.shape[1], photo.shape[0] * 4 / 3) * chance.uniform(0.7, 1))
    height = width * 3 // 4
    x, y = chance.randint(0, photo.shape[1] - width), chance.randint(0, photo.shape[0] - height)
    return resize(photo[y : y + height, x : x + width], *FRAME_SIZE)


def _crossing(cup: Image, ground: Image, number: int) -> Image:
    """A composite: the cup of one photograph slides across the sky of another."""
    is_cup = cv2.circle(np.zeros((CUP, CUP), np.uint8), (CUP // 2,) * 2, CUP // 2, 1, -1)
    frame = cv2.copyMakeBorder(ground, 0, 0, CUP, CUP, cv2.BORDER_CONSTANT)
    x = np.clip((number - FPS) * CUP_SPEED, 0, FRAME_SIZE[0] + CUP)
    cv2.copyTo(cup, is_cup, frame[CUP : 2 * CUP, x : x + CUP])
    return frame[:, CUP:-CUP]


def _phase(picture: Callable[[int], Image]) -> Shots:
    return lambda _: [Shot(n, n / FPS, 1 / FPS, partial(picture, n)) for n in range(FPS * PHASE_S)]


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
    source = Playback("sample photographs", _phase(partial(_view, photos)), FPS, loop=True)
    show("second  budget ms  latency ms   tau  fixations  last label")
    tiles: dict[tuple[bool, int], Image] = {}
    second: list[FrameResult] = []
    camera = Camera(recognizer, source, Reporting(whole_frame=True), reuse=False)
    with Loop([camera], Budget(latency_ms=roomy)) as loop:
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
        self._show(of_event(event, None).decode().rstrip())


def _tracking(recognizer: Recognizer, photos: list[Image], show: Show) -> list[Image]:
    _, cup, _, sky = photos
    crossing = partial(_crossing, resize(cup[:, 80:480], CUP, CUP), resize(sky, *FRAME_SIZE))
    source, tiles = Playback("a composite", _phase(crossing), FPS, every_frame=True), []
    fixations = 0
    with Loop([Camera(recognizer, source)], Budget()) as loop:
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
