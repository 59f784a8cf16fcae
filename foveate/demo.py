"""The real camera loop over sample photographs, under a budget that tightens halfway."""

import random
import statistics
from collections.abc import Callable
from pathlib import Path

from foveate.calibrate.photos import sample_photos
from foveate.edge.control.budget import Budget
from foveate.edge.images import Image, write_image
from foveate.edge.loop import Loop
from foveate.edge.observer import profile
from foveate.edge.outputs import drawing
from foveate.edge.records import FrameResult
from foveate.edge.runtime.geometry import resize
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.playback import Playback

FPS, PHASE_S = 10, 5
FRAME_SIZE = (640, 480)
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


def _line(second: int, results: list[FrameResult]) -> str:
    tau, fixations, latency = (
        statistics.fmean(getattr(result, name) for result in results)
        for name in ("tau", "new_fixations", "latency_ms")
    )
    last = results[-1]
    budget = last.budget.latency_ms
    return f"{second:6}{budget:11.1f}{latency:12.1f}{tau:6.2f}{fixations:11.2f}  {last.label}"


def demo(recognizer: Recognizer, picture: Path, show: Callable[[str], None]) -> None:
    photos, costs = sample_photos(), profile(recognizer.steps)
    roomy, tight = (
        round(1.2 * costs.glance.mean_ms + fixations * costs.fixation.mean_ms, 1)
        for fixations in (ROOMY_FIXATIONS, TIGHT_FIXATIONS)
    )
    source = Playback("sample photographs", lambda: _Views(photos), FPS)
    show("second  budget ms  latency ms   tau  fixations  last label")
    tiles: dict[tuple[bool, int], Image] = {}
    second: list[FrameResult] = []
    with Loop(recognizer, source, Budget(latency_ms=roomy), reuse=False) as loop:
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
    write_image(picture, drawing.grid([tiles[key] for key in sorted(tiles)], len(photos)))
