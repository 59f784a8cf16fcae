"""CPU time of `foveate run common` over RTSP, beside FFmpeg's for decoding the same stream.

floor.py CAMERAS_FOLDER WORK_FOLDER [CASE...] [-- RUN'S FLAGS]

Both read the stream at once. Each is counted with its children, from when it has started up.
FOVEATE_BEFORE names a checkout of another version, to run beside them. It needs mediamtx.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import free_port, mediamtx, started, until

from foveate.edge.sources.video import Video

SETTLING_S = 5
USUAL, LIKE_A_CAMERA = "-g 50", "-g 30 -bf 0"  # the second has no frame that can be skipped
# A clip, its first frame and its last, the height and the coding.
CASES = {
    "fall": ("fall", 0, 1600, 1080, USUAL),
    "office": ("office", 0, 2050, 1080, USUAL),
    "pedestrian": ("pedestrian", 0, 1099, 1080, USUAL),
    "traffic": ("traffic", 0, 1570, 1080, USUAL),
    "empty": ("office", 0, 500, 1080, USUAL),
    "tree": ("fall", 1010, 1450, 1080, USUAL),
    "empty-ip": ("office", 0, 500, 1080, LIKE_A_CAMERA),
    "tree-ip": ("fall", 1010, 1450, 1080, LIKE_A_CAMERA),
    "traffic-ip": ("traffic", 900, 1570, 1080, LIKE_A_CAMERA),
    "empty-4k": ("office", 0, 500, 2160, USUAL),
    "empty-4k-ip": ("office", 0, 500, 2160, LIKE_A_CAMERA),
    "traffic-4k": ("traffic", 900, 1570, 2160, USUAL),
}


def encoded(clip, first, last, height, coding):
    """After a still picture, during which the readers connect."""
    out = work / f"{clip}-{first}-{last}-{height}{coding.replace(' ', '')}.mp4"
    cut = f"trim=start_frame={first}:end_frame={last},loop={30 * SETTLING_S}:1:0,setpts=N/30/TB"
    options = f"-vf {cut},scale=-2:{height} -r 30 -preset veryfast -crf 23 {coding}".split()
    if not out.exists():
        command = "ffmpeg", "-v", "error", "-i", cameras / f"{clip}.mp4", *options, out
        subprocess.run(command, check=True)
    return out


def cpu_s(process):
    """By the scheduler's own count, which is finer than the clock ticks of `cpu_times`."""
    family = process.pid, *(child.pid for child in psutil.Process(process.pid).children())
    tasks = (task for pid in family for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def publish(video, name):
    target = f"-c copy -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{port}/{name}"
    return started("ffmpeg", "-re", "-stream_loop", -1, "-i", video, *target.split())


def measure(case, flags):
    video, url = encoded(*CASES[case]), f"rtsp://viewer:secret@127.0.0.1:{port}/"
    ways = {"foveate": ({}, flags)}
    if case.startswith("traffic"):
        ways["with a small stream"] = {}, [*flags, f"--motion-source={url}small"]
    if before := os.environ.get("FOVEATE_BEFORE"):
        ways["before"] = {"PYTHONPATH": before}, flags
    logs, readers = {name: work / f"{name}.jsonl" for name in ways}, {}
    small = encoded(*CASES[case][:3], 240, CASES[case][4])
    with ExitStack() as stack:
        for name, (variables, own) in ways.items():
            logs[name].write_text("")
            command = sys.executable, "-m", "foveate", "run", "common", f"{url}large", *own
            outputs = f"--events={logs[name]}", f"--history-file={logs[name]}.sqlite"
            run = started(*command, *outputs, env=os.environ | variables, cwd=work)
            readers[name] = stack.enter_context(run)
            until(logs[name].read_text, 600)  # it says that the camera is down
        stack.enter_context(publish(video, "large"))
        if case.startswith("traffic"):
            stack.enter_context(publish(small, "small"))
        time.sleep(1)
        decoding = f"-threads 1 -rtsp_transport tcp -i {url}large -f null -".split()
        readers["FFmpeg"] = stack.enter_context(started("ffmpeg", *decoding))
        time.sleep(SETTLING_S - 1)
        began, seconds = np.array([*map(cpu_s, readers.values())]), Video(video).duration_s
        time.sleep(seconds := seconds - SETTLING_S)
        used = (np.array([*map(cpu_s, readers.values())]) - began) / seconds
        for reader in readers.values():
            reader.terminate()
            reader.wait()
    for (name, log), cost in zip(logs.items(), used, strict=False):
        visits = sum(json.loads(line)["event"] == "visit" for line in log.read_text().splitlines())
        ratio = f"{cost / used[-1]:.2f}x of {used[-1]:.4f}"
        print(f"{case}, {name}: {cost:.4f} s a second, {ratio}; {visits} visits", flush=True)


if __name__ == "__main__":
    words = [*sys.argv[1:], "--"]
    ours, flags = words[: words.index("--")], words[words.index("--") + 1 : -1]
    cameras, work, port = Path(ours[0]).absolute(), Path(ours[1]).absolute(), free_port()
    work.mkdir(parents=True, exist_ok=True)
    with mediamtx(work, port, "secret"):
        for case in ours[2:] or CASES:
            measure(case, flags)
