"""A Jetson's sensor files, which follow the CPU time of chosen processes. Linux only."""

import math
import random
import threading
import time

import boards

IDLE_W, CORE_W, LAG_S, NOISE_W, AMBIENT_C, DEGREES_PER_W, HEATING_S = 4.3, 4.5, 0.3, 0.06, 25, 7, 25


class Board(threading.Thread):
    def __init__(self, root):
        super().__init__(daemon=True)
        self.root, self.pids, self.log, self.on = root, [], [], True
        boards.write(root, boards.orin_nano(IDLE_W))

    def run(self):
        sensed, celsius, last, used = IDLE_W, AMBIENT_C + DEGREES_PER_W * IDLE_W, time.time(), {}
        while self.on:
            time.sleep(0.025)
            now, busy = time.time(), 0
            for pid in list(self.pids):
                cpu = time.clock_gettime(~pid << 3 | 2)  # the CPU clock of another process
                busy, used[pid] = busy + cpu - used.get(pid, cpu), cpu
            seconds, last = now - last, now
            watts = IDLE_W + CORE_W * busy / seconds
            sensed += (watts - sensed) * (1 - math.exp(-seconds / LAG_S))
            celsius += (AMBIENT_C + DEGREES_PER_W * watts - celsius) * seconds / HEATING_S
            files = boards.orin_nano(sensed + random.gauss(0, NOISE_W), celsius)
            boards.write(
                self.root, {n: v for n, v in files.items() if n.endswith(("curr1_input", "temp"))}
            )
            self.log.append((now, watts, seconds, celsius))
