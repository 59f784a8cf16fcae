"""Events from a bird that hops about a noisy scene for 5 s: visits.py BUNDLE SCENES"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np

import foveate
from foveate.edge.images import find_files, read_image
from foveate.edge.loop import Loop
from foveate.edge.sources.playback import Playback

CLIPS, ARRIVES_S, LEAVES_S, ENDS_S = 30, 3, 8, 12
recognizer, scenes, rng = foveate.load(sys.argv[1]), Path(sys.argv[2]), np.random.default_rng(0)
noise = rng.normal(0, 3, (4, 720, 1280, 3)).astype(np.int16)


class Clip:
    def __init__(self, ground, bird, corner, fps):
        self.ground, self.bird, self.corner, self.fps, self.number = ground, bird, corner, fps, -1

    def read(self):
        self.number += 1
        seconds, frame = self.number / self.fps, self.ground.copy()
        if self.bird is not None and ARRIVES_S <= seconds < LEAVES_S:
            hop = np.random.default_rng(int(2 * seconds)).integers(-12, 13, 2)
            height, width, _ = self.bird.shape
            x, y = np.clip(self.corner + hop, 0, (1280 - width, 720 - height))
            frame[y : y + height, x : x + width] = self.bird
        grain = noise[self.number % len(noise)]
        return cv2.add(frame, grain, dtype=cv2.CV_8U) if seconds < ENDS_S else None

    def close(self):
        pass


def events(ground, bird, corner, fps):
    source = Playback("clip", lambda: Clip(ground, bird, corner, fps), fps, every_frame=True)
    with Loop(recognizer, source, foveate.Budget()) as loop:
        return [event.label for event in loop.events()]


with (scenes / "boxes.csv").open() as file:
    birds = [row for row in csv.reader(file) if row[0].startswith("test")]
grounds = list(find_files(scenes / "test" / "none"))
chosen = rng.choice(len(birds), CLIPS, replace=False)
for fps in (2, 30):
    counts, right = np.zeros(3, int), 0
    for index in chosen:
        path, *box = birds[index]
        x0, y0, x1, y1 = map(int, box)
        bird = read_image(scenes / path)[y0:y1, x0:x1]
        labels = events(read_image(grounds[index % len(grounds)]), bird, (x0, y0), fps)
        counts[min(len(labels), 2)] += 1
        right += labels == [Path(path).parent.name]
    print(f"{fps} fps: no event, one, more: {counts}; one with the right label: {right}")
empty = [read_image(path) for path in grounds[:CLIPS]] + [np.zeros((720, 1280, 3), np.uint8)]
print("events on empty and black scenes:", sum(len(events(e, None, 0, 2)) for e in empty))
