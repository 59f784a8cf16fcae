"""What reuse saves on real clips, and what it costs in answers: reuse.py VIDEO_FOLDER"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

import foveate
from foveate import library
from foveate.edge.sources.video import Video
from foveate.models.default import BASELINE

CONFIDENT = 0.5, 0.7
cv2.setNumThreads(1)


def cpu_seconds(work):
    started = time.process_time()
    return work(), time.process_time() - started


def decode(path):
    video = Video(path)
    while (frame := video.read()) is not None:
        yield frame


def ours(path, reuse):
    with foveate.run("default", path, every_frame=True, reuse=reuse) as loop:
        return cpu_seconds(lambda: list(loop))


def measure(path):
    _, decoding = cpu_seconds(lambda: sum(1 for _ in decode(path)))
    _, static = cpu_seconds(lambda: [baseline.classify(frame) for frame in decode(path)])
    (fresh, without), (kept, with_reuse) = ours(path, False), ours(path, True)
    confident = np.array([[r.confidence >= level for r in fresh] for level in CONFIDENT])
    labels = np.array([r.class_index for r in fresh])
    same, steady = labels == [r.class_index for r in kept], labels == np.roll(labels, 1)
    counts = [(confident & flags).sum(1) for flags in (True, same, steady)]
    return np.r_[len(fresh), decoding, static, without, with_reuse, np.ravel(counts, "F")]


baseline = foveate.load(library.built_bundle(BASELINE, None))
clips = {path.name: measure(path) for path in sorted(Path(sys.argv[1]).iterdir())}
print("CPU ms a frame, decoding included")
for name, row in (*clips.items(), ("all", sum(clips.values()))):
    frames, seconds = row[0], row[1:5]
    decoding, static, without, with_reuse = 1000 * seconds / frames
    print(
        f"{name}: {frames:.0f} frames, decoding {decoding:.1f}, static {static:.1f}, "
        f"without reuse {without:.1f} ({static / without:.1f}x), "
        f"with {with_reuse:.1f} ({static / with_reuse:.1f}x)"
    )
    for level, (confident, same, steady) in zip(CONFIDENT, row[5:].reshape(-1, 3), strict=True):
        print(
            f"  {confident:.0f} frames with confidence {level} or more: reuse gives the same label "
            f"on {same:.0f}; the frame before gave it on {steady:.0f}"
        )
