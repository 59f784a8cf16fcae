"""What a bundle costs outside its networks, on 1080p frames."""

import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from foveate.edge.errors import FoveateError
from foveate.edge.images import Image, write_image
from foveate.edge.runtime.geometry import resize
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import Backend, Tensors

FULL_HD = (1920, 1080)
IDLE_S = 0.3


class Footprint(msgspec.Struct):
    first_result_s: float  # from starting `foveate run`
    resident_mb: float | None  # its peak, in millions of bytes; None except on Linux
    frame_ms: float
    fixation_ms: float | None
    idle_cpu_percent: float  # of one core, straight after a frame


@dataclass
class Stopwatch:
    backend: Backend
    seconds: float = 0.0

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        started = time.perf_counter()
        outputs = self.backend.run(graph, inputs)
        self.seconds += time.perf_counter() - started
        return outputs

    @classmethod
    def on(cls, recognizer: Recognizer) -> tuple[Recognizer, "Stopwatch"]:
        stopwatch = cls(recognizer.steps.backend)
        return replace(recognizer, steps=replace(recognizer.steps, backend=stopwatch)), stopwatch


def _outside_ms(recognizer: Recognizer, frames: list[Image], tau: float) -> float:
    timed, stopwatch = Stopwatch.on(recognizer)
    total = sum(timed.classify(frame, tau).latency_ms for frame in frames)
    return (total - 1000 * stopwatch.seconds) / len(frames)


def _run_command(bundle: Path, flags: list[str], frames: list[Image]) -> tuple[float, float | None]:
    with tempfile.TemporaryDirectory() as folder:
        for index, frame in enumerate(frames):
            write_image(Path(folder, f"{index}.jpg"), frame)
        command = [sys.executable, "-m", "foveate", "run", str(bundle.resolve()), folder]
        command += ["--loop", "--tau=1", "--jsonl=-", *flags]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as loop:
            assert loop.stdout is not None
            if not loop.stdout.readline():
                raise FoveateError(f"`foveate run` gave no result with {bundle}.")
            first = time.perf_counter() - started
            for _ in frames:
                loop.stdout.readline()
            status = Path(f"/proc/{loop.pid}/status")
            peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
            loop.terminate()
            loop.communicate()
    return first, int(peak[1]) * 1024 / 1e6 if peak else None


def measure(
    bundle: Path, flags: list[str], recognizer: Recognizer, photos: list[Image]
) -> Footprint:
    frames = [resize(photo, *FULL_HD) for photo in photos]
    fixations = recognizer.steps.geometry.max_fixations
    glance_only, in_full = (
        float(np.median([_outside_ms(recognizer, frames, tau) for _ in range(3)])) for tau in (0, 1)
    )
    before = time.process_time()
    time.sleep(IDLE_S)
    idle = 100 * (time.process_time() - before) / IDLE_S
    fixation_ms = (in_full - glance_only) / fixations if fixations else None
    return Footprint(
        *_run_command(bundle, [*flags, f"--threads={recognizer.threads}"], frames),
        glance_only,
        fixation_ms,
        idle,
    )
