"""The controller's own time a frame, with all budgets set and a sensor reading on every frame."""

import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from simulation import World, generated_trace, table_of

from foveate import Budget

rng = np.random.default_rng(0)
trace = generated_trace(rng, 2000)
world, seconds = World(rng, trace, table_of(trace)), []


def timed(method):
    def call(*arguments):
        started = time.perf_counter()
        method(*arguments)
        seconds.append(time.perf_counter() - started)

    return call


world.controller.set_budget(Budget(5.2, 9, 100, 52))
world.controller.record, world.controller.sense = map(
    timed, (world.controller.record, world.controller.sense)
)
world.run(300)
print(f"{1000 * sum(seconds) / len(world.log):.3f} ms a frame")
