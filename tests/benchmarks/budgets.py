"""`foveate run default` under changing budgets: budgets.py IMAGENET_FOLDER OUT_FOLDER

The loop and its inference are real. The board is simulated: its sensor files follow the CPU time
of the loop and of a competing process, with constants that the controller is not told. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from simulated_board import CORE_W, Board

import foveate
from foveate.calibrate import evaluation
from foveate.edge.control import channel
from foveate.edge.images import read_image
from foveate.edge.observer import profile
from foveate.models import curves, labelling

FPS, PHASE_S, SETTLING_S, WINDOW_S = 30, 24, 5, 10
COMPETITOR = """
import time
while True:
    until = time.time() + 0.002
    while time.time() < until:
        pass
    time.sleep(0.008)
"""
# Name, images, whether a competitor runs, and the budgets for power and for latency.
PHASES = [
    ("start", "all", False, 6.0, 9.0),
    ("step down", "easy", False, 5.3, 7.5),
    ("easy to hard", "hard", False, 5.3, 7.5),
    ("step up", "all", False, 6.6, 12.0),
    ("competing process", "all", True, 6.6, 12.0),
]


def play(name, order, flags, script):
    """Runs the loop over images in `order`, and calls `script` with the loop and the board."""
    with tempfile.TemporaryDirectory() as scratch:
        frames, log = Path(scratch, "frames"), out / f"{name}.jsonl"
        frames.mkdir()
        log.unlink(missing_ok=True)
        for number, image in enumerate(order):
            (frames / f"{number}.jpg").symlink_to(samples[image].path.resolve())
        board = Board(Path(scratch, "board"))
        command = [
            sys.executable,
            "-m",
            "foveate",
            "run",
            "default",
            frames,
            f"--fps={FPS}",
            "--loop",
        ]
        environment = os.environ | {"FOVEATE_SYSROOT": str(board.root)}
        with subprocess.Popen([*command, "--jsonl", log, *flags], env=environment) as loop:
            os.sched_setaffinity(loop.pid, {0})
            board.pids.append(loop.pid)
            board.start()
            while not (log.exists() and log.stat().st_size):
                time.sleep(0.01)
            start = time.time()
            script(loop, board, start)
            board.on = False
            board.join()
            loop.terminate()
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    for row in rows:
        row["image"] = order[row["frame"] % len(order)]
    return start, rows, np.array(board.log)


def column(rows, name):
    return np.array([row[name] for row in rows])


def window_means(times, values, weights):
    ends = np.searchsorted(times, times + WINDOW_S)
    starts, ends = np.flatnonzero(ends < len(times)), ends[ends < len(times)]
    sums, totals = np.cumsum(values * weights), np.cumsum(weights)
    return (sums[ends] - sums[starts]) / (totals[ends] - totals[starts])


def hold(kind):
    field, pick = {"power": ("power_w", 3), "latency": ("latency_ms", 4)}[kind]
    order = [i for phase in PHASES for i in rng.choice(pools[phase[1]], FPS * PHASE_S)]

    def script(loop, board, start):
        for number, phase in enumerate(PHASES):
            if number and phase[pick] != PHASES[number - 1][pick]:
                channel.ask({field: phase[pick]}, loop.pid)
            if phase[2]:
                rival = subprocess.Popen([sys.executable, "-c", COMPETITOR])
                # It takes the loop's own core to hurt latency, and the other to draw power.
                os.sched_setaffinity(rival.pid, {int(kind == "power")})
                board.pids.append(rival.pid)
            time.sleep(start + (number + 1) * PHASE_S - time.time())
        board.on = False
        board.join()
        rival.kill()

    start, rows, sensed = play(kind, order, [f"--{kind}={PHASES[0][pick]}"], script)
    ours, best = [], []
    for number, phase in enumerate(PHASES):
        since, until = start + number * PHASE_S + SETTLING_S, start + (number + 1) * PHASE_S - 0.1
        seen = [row for row in rows if since <= row["time"] < until]
        latency, taken = column(seen, "latency_ms"), column(seen, "new_fixations")
        fixation_ms = np.polyfit(taken, latency, 1)[0] if taken.any() else 1000
        if kind == "power":
            times, watts, seconds, _ = sensed[(since <= sensed[:, 0]) & (sensed[:, 0] < until)].T
            means = window_means(times, watts, seconds)
            spare_ms = 1000 * (phase[pick] * seconds.sum() - watts @ seconds) / CORE_W / len(seen)
        else:
            means = window_means(column(seen, "time"), latency, np.ones(len(seen)))
            spare_ms = phase[pick] - latency.mean()
        theirs = trace.take(column(seen, "image"))
        affordable = taken.mean() + spare_ms / fixation_ms
        taus = [t for t in np.linspace(0, 1, 501) if theirs.exits(t).mean() <= max(affordable, 0)]
        best.append(max((theirs.correct_at(tau) for tau in taus), key=np.mean))
        ours.append(column(seen, "class_index") == theirs.truth)
        low, high = 100 * (np.array([means.min(), means.max()]) / phase[pick] - 1)
        print(
            f"{kind} {phase[pick]}, {phase[0]}: 10 s means {low:+.1f}% to {high:+.1f}%, "
            f"tau {column(seen, 'tau').mean():.2f} ± {column(seen, 'tau').std():.2f}, "
            f"{len(seen) / (until - since):.1f} fps, top-1 {curves.percent(ours[-1]):.1f} "
            f"against {curves.percent(best[-1]):.1f}"
        )
    points, interval = curves.paired_difference(np.concatenate(ours), np.concatenate(best))
    print(f"{kind}: {points:+.2f} ± {interval:.2f} points against the best fixed taus")


def deadline():
    steps = recognizer.steps
    costs = profile(steps)
    limit = round(costs.glance.mean_ms + 1.5 * costs.fixation.mean_ms, 1)
    order = rng.permutation(len(samples)).tolist()
    _, rows, _ = play("deadline", order, [f"--deadline={limit}"], lambda *_: time.sleep(60))
    seen = trace.take(column(rows, "image"))
    capped = curves.at(seen.correct, np.minimum(seen.exits(rows[0]["tau"]), 1))
    print(
        f"deadline {limit} ms: {curves.percent(column(rows, 'age_ms') > limit):.2f}% of "
        f"{len(rows)} frames late, {column(rows, 'dropped').sum()} dropped, top-1 "
        f"{curves.percent(column(rows, 'class_index') == seen.truth):.1f} against "
        f"{curves.percent(capped):.1f} with a cap of one fixation"
    )


def heat(limit=63):
    order = rng.choice(pools["hard"], 2000).tolist()
    start, _, sensed = play(
        "heat", order, [f"--max-temp={limit}", "--tau=1"], lambda *_: time.sleep(45)
    )
    last = sensed[sensed[:, 0] > start + 35, 3].mean()
    print(f"max-temp {limit} C: peak {sensed[:, 3].max():.1f}, last 10 s {last:.1f}")


out, rng, recognizer = Path(sys.argv[2]), np.random.default_rng(0), foveate.load("default")
out.mkdir(exist_ok=True)
samples, _ = labelling.evaluation_samples(
    Path(sys.argv[1]), recognizer.labels, recognizer.label_ids
)
trace = curves.Trace.join(
    [
        evaluation.measure_image(recognizer, read_image(path), label, [])[0]
        for path, label in samples
    ]
)
ranked = np.argsort(trace.stop_scores[:, 0])
pools = {"all": ranked, "hard": ranked[: len(ranked) // 2], "easy": ranked[len(ranked) // 4 :]}
runs = {
    "power": lambda: hold("power"),
    "latency": lambda: hold("latency"),
    "deadline": deadline,
    "heat": heat,
}
for name in sys.argv[3:] or runs:
    runs[name]()
