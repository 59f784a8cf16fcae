"""The `paper` preset's variants, all trained at once on one GPU: ablation.py DATA WORK [SEED]"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

data, work, seed = sys.argv[1], Path(sys.argv[2]), [*sys.argv, "0"][3]
# Early exits are a stage on top of +S+F+D, whose training they find in the cache.
LINES = ["Orig"], ["+S"], ["+S+F"], ["+S+D"], ["+S+F+D", "Full+EE"]


def foveate(*arguments):
    command = [sys.executable, "-m", "foveate", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(variants):
    for variant in variants:
        started, cache = time.monotonic(), work / f"{variants[0]}.cache"
        flags = "--preset=paper", f"--variant={variant}", f"--seed={seed}", f"--cache={cache}"
        foveate("train", data, "--out", work / variant, *flags)
        seconds = time.monotonic() - started
        found = json.loads(foveate("eval", work / variant, data, "--json", "--threads=3"))
        steps = " ".join(f"{step['top1']:.1f}" for step in found["steps"])
        scales = " ".join(f"{step['scale']:.2f}" for step in found["steps"][1:])
        print(
            f"{variant}: {found['top1']:.1f} at tau {found['tau']}, {found['fixations']:.2f} "
            f"fixations and {found['gmacs']:.1f} GMACs; by step {steps}; scales {scales}; "
            f"areas {found['areas']}; trained in {seconds:.0f} s",
            flush=True,
        )


with ThreadPoolExecutor(len(LINES)) as pool:
    list(pool.map(measure, LINES))
