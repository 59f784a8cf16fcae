"""What the report makes of labels that mean nothing: random_labels.py SHARED_DATA WORK

Two classes are dealt at random, to 20 camera-trap bursts of three frames, and to 60 photographs.
"""

import random
import shutil
import sys
from collections import defaultdict
from pathlib import Path

import foveate

data, work, chance, bursts = (
    Path(sys.argv[1]),
    Path(sys.argv[2]),
    random.Random(0),
    defaultdict(list),
)
for path in sorted(data.glob("traps/train/*/*")):
    bursts[path.name.partition("_")[0]].append(path)
cases = {
    "bursts": [frames[:3] for frames in chance.sample(list(bursts.values()), 20)],
    "photographs": [[path] for path in sorted(data.glob("cub20/*/013*/*"))],
}
for name, groups in cases.items():
    chance.shuffle(groups)
    for number, group in enumerate(groups):
        (folder := work / name / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        for path in group:
            shutil.copy(path, folder / f"{chance.getrandbits(32)}.jpg")
    print(
        name, foveate.train(work / name, work / f"{name}.model").partition("Measured")[0], sep="\n"
    )
