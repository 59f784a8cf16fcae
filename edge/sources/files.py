"""Videos and pictures as one reel of frames."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from foveate.edge.errors import ImageError
from foveate.edge.images import is_image, read_image
from foveate.edge.sources.frames import Pace, Shot, joined
from foveate.edge.sources.playback import Losses
from foveate.edge.sources.video import Video, sampled

FOLDER_FPS = 10.0


def _shots(
    path: Path, fps: float | None, losses: Losses, pace: Callable[[], Pace]
) -> Iterator[Shot]:
    try:
        if not is_image(path):
            video = Video(path, losses.add, pace)
            yield from sampled(video, fps) if fps else video
        else:
            yield Shot(0, 0, 1 / (fps or FOLDER_FPS), partial(read_image, path), is_still=True)
    except ImageError as error:
        losses.add(str(error))


def reel(
    paths: list[Path], fps: float | None, losses: Losses, pace: Callable[[], Pace]
) -> Iterator[Shot]:
    """`fps` samples a video, and is the rate at which pictures are shown."""
    return joined(_shots(path, fps, losses, pace) for path in paths)
