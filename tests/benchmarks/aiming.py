"""Learned against centre and random crops: aiming.py BUNDLE DATA

The others get the learned scale, so only the place differs.
"""

import random
import sys
from pathlib import Path

import numpy as np

import foveate
from foveate.edge.images import read_image
from foveate.models.curves import paired_difference, percent
from foveate.models.labelling import evaluation_samples

recognizer, chance = foveate.load(sys.argv[1]), random.Random(0)
steps, right = recognizer.steps, {"learned": [], "centre": [], "random": []}
samples, _ = evaluation_samples(Path(sys.argv[2]), recognizer.labels, recognizer.label_ids)
for path, label in samples:
    frame = read_image(path)
    glanced = steps.glance(frame)
    places = glanced.aim[:2], (0.5, 0.5), (chance.random(), chance.random())
    for flags, (u, v) in zip(right.values(), places, strict=True):
        belief = steps.fixate(frame, glanced, glanced.aim._replace(u=u, v=v))
        flags.append(belief.probabilities.argmax() == label)
for name, flags in right.items():
    lead, interval = paired_difference(np.array(right["learned"]), np.array(flags))
    print(f"{name}: {percent(np.array(flags)):.1f}; learned leads by {lead:.1f} ± {interval:.1f}")
