"""A bird pasted into a still, noisy scene, with reuse and without: arrivals.py BUNDLE SCENES"""

import csv
import statistics
import sys
from pathlib import Path

import cv2
import numpy as np

import foveate
from foveate.edge.images import find_files, read_image
from foveate.edge.scene import Scene

CLIPS, FPS, BEFORE, VISIT, AFTER = 60, 5, 8, 22, 3  # the visit outlasts a recheck
recognizer, scenes, rng = foveate.load(sys.argv[1]), Path(sys.argv[2]), np.random.default_rng(0)
with (scenes / "boxes.csv").open() as file:
    birds = [row for row in csv.reader(file) if row[0].startswith("test")]
grounds = list(find_files(scenes / "test" / "none"))
noise = rng.normal(0, 3, (4, 720, 1280, 3)).astype(np.int16)
outcomes = {True: [], False: []}
for index in rng.choice(len(birds), CLIPS, replace=False):
    path, *box = birds[index]
    x0, y0, x1, y1 = map(int, box)
    empty = read_image(grounds[index % len(grounds)])
    visited = empty.copy()
    visited[y0:y1, x0:x1] = read_image(scenes / path)[y0:y1, x0:x1]
    shots = [
        [cv2.add(still, grain, dtype=cv2.CV_8U) for grain in noise] for still in (empty, visited)
    ]
    for reuse, found in outcomes.items():
        scene, labels = Scene(recognizer.steps, reuse), []
        for number in range(BEFORE + VISIT + AFTER):
            frame = shots[BEFORE <= number < BEFORE + VISIT][number % len(noise)]
            seen = scene.see(frame, number / FPS, recognizer.table.default_tau, lambda _: None)
            labels.append(recognizer.labels[seen.belief.probabilities.argmax()])
        visit = labels[BEFORE : BEFORE + VISIT]
        noticed = any(label != "none" for label in visit[:3])
        right = statistics.mode(visit) == Path(path).parent.name
        found.append((noticed, noticed and visit[-1] != "none", right, labels[-1] == "none"))
for reuse, found in outcomes.items():
    noticed, kept, right, cleared = np.sum(found, axis=0)
    print(
        f"reuse {reuse}, {CLIPS} clips: a bird within 3 frames in {noticed}, still there at the "
        f"end in {kept}, the visit's label right in {right}, `none` afterwards in {cleared}"
    )
