"""Small test birds that visit a 1080p scene (composites): birds.py BUNDLE DATA [CLIPS] [SPLIT]

Each is cut from its photograph with a soft edge. It appears at any place, or flies in to it, hops
about for four seconds, and is gone. BUNDLE was trained on cub20's close-ups.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from fakes import filmed

import foveate
from foveate.edge.camera import Camera
from foveate.edge.images import find_files, read_image
from foveate.edge.loop import Loop
from foveate.edge.runtime.geometry import resize

WIDTH, HEIGHT, FPS = 1920, 1080, 10
SIDES = (90, 220)  # of the bird, in pixels
ARRIVES_S, FLIGHT_S, LEAVES_S, ENDS_S = 2, 0.6, 6, 9
cv2.setNumThreads(1)
recognizer, data, rng = foveate.load(sys.argv[1]), Path(sys.argv[2]), np.random.default_rng(0)
clips, split = int([*sys.argv, 200][3]), [*sys.argv, "test", "test"][4]
grain = rng.integers(0, 7, (5, HEIGHT, WIDTH, 3), dtype=np.uint8)


def cut_out(path, x0, y0, x1, y1):
    side = max(x1 - x0, y1 - y0)
    margin, zoom = round(0.15 * side), rng.uniform(*SIDES) / side
    patch = read_image(path)[max(y0 - margin, 0) : y1 + margin, max(x0 - margin, 0) : x1 + margin]
    patch = resize(patch, *(round(length * zoom) for length in patch.shape[1::-1]))
    ramps = [np.minimum(np.arange(n), np.arange(n)[::-1]) / (0.1 * n) for n in patch.shape[:2]]
    return patch, np.outer(*(ramp.clip(0, 1) for ramp in ramps))[..., None]


def labels(ground, bird, alpha, flies):
    room = np.array([WIDTH, HEIGHT]) - bird.shape[1::-1]
    perch, hops = rng.uniform(0, room), rng.integers(-12, 13, (2 * ENDS_S, 2))
    start = np.array([rng.choice([0, room[0]]), rng.uniform(0, room[1])]) if flies else perch

    def shot(seconds):
        frame = ground.copy()
        if ARRIVES_S <= seconds < LEAVES_S:
            place = start + min((seconds - ARRIVES_S) / FLIGHT_S, 1) * (perch - start)
            x, y = np.clip(place + hops[int(2 * seconds)], 0, room).astype(int)
            behind = frame[y : y + len(bird), x : x + bird.shape[1]]
            behind[:] = alpha * bird + (1 - alpha) * behind
        return cv2.add(frame, grain[round(seconds * FPS) % len(grain)], frame)

    source = filmed(shot, ENDS_S, FPS, every_frame=True)
    with Loop([Camera(recognizer, source)], foveate.Budget()) as loop:
        return [event.label for event in loop.events()]


rows = csv.reader((data / "cub20/boxes.csv").read_text().splitlines())
birds = [row for row in rows if row[0].startswith(split)]
grounds = [resize(read_image(p), WIDTH, HEIGHT) for p in find_files(data / "backdrops" / split)]
outcomes = Counter()
for number, index in enumerate(rng.choice(len(birds), clips, replace=False)):
    path, *box = birds[index]
    flies, truth = number % 2, Path(path).parent.name
    found = labels(
        grounds[rng.integers(len(grounds))], *cut_out(data / "cub20" / path, *map(int, box)), flies
    )
    named = {truth: "right", "uncertain": "uncertain"}.get("".join(found), "wrong")
    outcome = "several" if len(found) > 1 else named
    outcomes["flies in" if flies else "appears", outcome if found else "no visit"] += 1
right = sum(count for (_, outcome), count in outcomes.items() if outcome == "right")
print(f"{right} of {clips} are one visit with the right name", *sorted(outcomes.items()), sep="\n")
