"""Trains, quantizes and tests with default flags: trained.py DATA WORK [TRAIN'S FLAGS]

DATA has a `train` and a `test` split. The report's own figures are shown beside the test's.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

data, work, flags = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
model, bundle = work / "model", work / "model.bundle"


def foveate(*arguments):
    started, command = time.monotonic(), [sys.executable, "-m", "foveate", *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return output, time.monotonic() - started


report, training_s = foveate("train", data, "--out", model, *flags)
_, quantizing_s = foveate("quantize", model, "--data", data, "--out", bundle)
tested = json.loads(foveate("eval", bundle, data, "--json", "--threads=2", "--report", work)[0])
rival = "--baseline", model / "static"
timed = json.loads(foveate("bench", bundle, data, *rival, "--no-curve", "--json")[0])

(ours,), (static,) = timed["ours"], timed["baselines"]
(lead,) = ours["against"].values()
promised = next(line for line in report.splitlines() if line.startswith("At tau"))
empty = next((entry["top1"] for entry in tested["classes"] if entry["label"] == "none"), None)
print(report.partition("Next")[0], promised, sep="")
print(f"train {training_s:.0f} s, quantize {quantizing_s:.0f} s; {tested['model']}")
print(f"static: {static['top1']:.1f} at {static['latency_ms']:.1f} ms")
print(
    f"ours: {ours['top1']:.1f} at {ours['latency_ms']:.1f} ms and {ours['fixations']:.2f} "
    f"fixations; {lead['speedup']:.2f}x, {lead['top1']['points']:+.1f} ± "
    f"{lead['top1']['interval']:.1f}; balanced {tested['balanced']:.1f}; none {empty}"
)
print("by step:", *(f"{step['top1']:.1f}" for step in tested["steps"]))
print("ms by step:", *(f"{step['latency_ms']:.1f}" for step in tested["steps"]))
