"""Times the loop's own work, from one frame's result to the next."""

import time
from collections.abc import Callable


class Effort:
    """What is inside a `with` block counts as recognition, and all other CPU time as the rest."""

    def __init__(self, other_threads_cpu_s: Callable[[], float]) -> None:
        self._other_threads_cpu_s = other_threads_cpu_s
        self.restart()

    def _cpu_s(self) -> float:
        return time.thread_time() + self._other_threads_cpu_s()

    def restart(self) -> None:
        self._started, self._started_cpu_s = time.monotonic(), self._cpu_s()
        self._recognizing_s = self._recognizing_cpu_s = 0.0

    def __enter__(self) -> None:
        self._entered = time.perf_counter(), time.thread_time()

    def __exit__(self, *_: object) -> None:
        self._recognizing_s += time.perf_counter() - self._entered[0]
        self._recognizing_cpu_s += time.thread_time() - self._entered[1]

    def take(self) -> tuple[float, float, float]:
        """The seconds that have passed, and the milliseconds of recognition and of the rest."""
        other_s = max(self._cpu_s() - self._started_cpu_s - self._recognizing_cpu_s, 0)
        taken = time.monotonic() - self._started, 1000 * self._recognizing_s, 1000 * other_s
        self.restart()
        return taken
