"""The camera loop beside what a user would otherwise run on a video, in CPU time."""

import itertools
import math
import threading
import time
from pathlib import Path

import msgspec

from foveate.calibrate.footprint import Stopwatch
from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.images import Image
from foveate.edge.loop import Loop
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.frames import Frame, Pace, Pause
from foveate.edge.sources.opening import open_source
from foveate.edge.sources.video import Video, sampled
from foveate.edge.tracking.motion import Motion
from foveate.edge.tracking.thumbnails import thumbnail

MOST_FRAMES = 9000
GATED_FPS = 5
TIMED_FRAMES = 100  # on every frame a static network costs the same, so it is timed on these
SMALLEST_REGION = 30  # pixels of the thumbnail: specks are not worth its time
_CLOSE_UP = Geometry((1, 1), base_side=1.0)


class Cost(msgspec.Struct):
    name: str
    cpu_ms: float  # for each frame of the video, without decoding
    calls: int  # of a network
    ratio: float  # to the camera loop's


class VideoBenchmark(msgspec.Struct):
    frames: int
    visits: int
    cpu_ms: float
    network_ms: float  # of that
    rivals: list[Cost]


def _loop_cost(recognizer: Recognizer, video: Path) -> VideoBenchmark:
    (timed, stopwatch), source = Stopwatch.on(recognizer), open_source(str(video), every_frame=True)
    decode, decoding_s, frames = source.next, 0.0, 0

    def next_frame(pace: Pace, stop: threading.Event) -> Frame | Pause | None:
        nonlocal decoding_s, frames
        started = time.process_time()
        frame = decode(pace, stop) if frames < MOST_FRAMES else None
        decoding_s, frames = decoding_s + time.process_time() - started, frames + bool(frame)
        return frame

    source.next = next_frame  # type: ignore[method-assign]
    with Loop([Camera(timed, source)], Budget()) as loop:
        started, stopwatch.seconds = time.process_time(), 0.0
        visits = sum(1 for _ in loop.events())
        seconds = time.process_time() - started - decoding_s
    return VideoBenchmark(
        frames, visits, 1000 * seconds / frames, 1000 * stopwatch.seconds / frames, []
    )


class MotionGate:
    """A static network on each moving region. It has the camera loop's own motion detector."""

    def __init__(self, network: Recognizer) -> None:
        self._network, self.calls = network, 0
        self._motion: Motion | None = None

    def see(self, frame: Image, seconds: float) -> None:
        picture = thumbnail(frame)
        self._motion = motion = self._motion or Motion(picture, (), is_fixed=True)
        blobs = [b for b in motion.see(picture, (), seconds) if b.pixels >= SMALLEST_REGION]
        # Without tracks it cannot tell who stands still, so the background learns every pixel.
        motion.learn((), seconds)
        windows = (_CLOSE_UP.window(frame, motion.in_frame(b.region, frame)) for b in blobs)
        for region in [window.window(frame) for window in windows] if motion.found else [frame]:
            self._network.classify(region)
            self.calls += 1


def _rival_costs(name: str, network: Recognizer, path: Path, ours: VideoBenchmark) -> list[Cost]:
    video, gate, gated_s = Video(path), MotionGate(network), 0.0
    seconds = ours.frames / video.fps
    spacing = math.ceil(seconds * min(GATED_FPS, video.fps) / TIMED_FRAMES)
    static_s, static_calls = 0.0, 0
    for turn, shot in enumerate(sampled(itertools.islice(video, ours.frames), GATED_FPS)):
        frame, started = shot.image(), time.process_time()
        gate.see(frame, shot.lasts_s)
        gated_s += time.process_time() - started
        if turn % spacing == 0:
            network.classify(frame)  # so that it is timed with its weights in the cache
            started = time.process_time()
            network.classify(frame)
            static_s, static_calls = static_s + time.process_time() - started, static_calls + 1
    ways = {
        "on every frame": (1000 * static_s / static_calls, ours.frames),
        f"on each moving region at {GATED_FPS} fps": (1000 * gated_s / ours.frames, gate.calls),
    }
    return [Cost(f"{name} {way}", ms, calls, ms / ours.cpu_ms) for way, (ms, calls) in ways.items()]


def benchmark_video(
    recognizer: Recognizer, baselines: dict[str, Recognizer], video: Path
) -> VideoBenchmark:
    found = _loop_cost(recognizer, video)
    for name, network in baselines.items():
        found.rivals += _rival_costs(name, network, video, found)
    return found
