"""The camera service against real servers: service.py age|returns|frames|outputs [BUNDLE CLIP]"""

import itertools
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers import free_port, mediamtx, mosquitto, publisher

import foveate

TINY = Path(__file__).parents[1] / "released" / "bundle-1"
FOLDER, PORT, BROKER = Path(tempfile.mkdtemp()), free_port(), free_port()
URL = f"rtsp://viewer:secret@127.0.0.1:{PORT}/camera"
BITS = 16


def outputs(**more):
    files = {name: FOLDER / name for name in ("jsonl", "events", "snapshots", "save_uncertain")}
    servers = {"mqtt": f"127.0.0.1:{BROKER}", "webhook": f"http://127.0.0.1:{free_port()}/"}
    return foveate.Outputs(**files, **servers, view="0", metrics="0", quota_mb=10, **more)


def footprint():
    ours = psutil.Process()
    return [
        f"{p.memory_info().rss / 1e6:.1f} MB, {p.num_threads()} threads, {p.num_fds()} descriptors"
        for p in (ours, *(c for c in ours.children() if "capture" in str(c.cmdline())))
    ]


def age():
    """Each frame shows its own number, so its age can be counted from before it was encoded."""
    sent, raw = [], "-f rawvideo -pix_fmt gray -s 1280x720 -r 30 -i -"

    def send(pipe):
        start = time.monotonic()
        for number in range(30 * 40):
            bits = (number >> np.arange(BITS) & 1).astype(np.uint8) * 255
            picture = np.tile(bits.repeat(1280 // BITS), 720).tobytes()
            time.sleep(max(start + number / 30 - time.monotonic(), 0))
            sent.append(time.monotonic())
            pipe.write(picture)

    with (
        publisher(PORT, raw, stdin=subprocess.PIPE, bufsize=0) as ffmpeg,
        foveate.run(TINY, URL) as loop,
    ):
        (sender := threading.Thread(target=send, args=[ffmpeg.stdin])).start()
        ages = []
        for result in itertools.islice(loop, 150):
            bits = loop.image[360, 40 :: 1280 // BITS, 0] > 128
            whole_ms = 1000 * (time.monotonic() - sent[(bits << np.arange(BITS)).sum()])
            ages.append((result.age_ms - result.latency_ms, whole_ms - result.latency_ms))
            time.sleep(0.2)
        sender.join()
    for name, column in zip(("decoded", "encoded"), np.array(ages[5:]).T, strict=True):
        print(f"ms since it was {name}: median {np.median(column):.0f}, most {column.max():.0f}")


def returns():
    rng, delays = np.random.default_rng(0), []
    with foveate.run(TINY, URL, outputs=outputs()) as loop:
        events = (event for event in loop.events() if event.event != "visit")
        for turn in range(100):
            assert next(events).event == "camera_down"
            time.sleep(rng.uniform(0, 2))
            with publisher(PORT):
                back = time.monotonic()
                assert next(events).event == "camera_up"
                delays.append(time.monotonic() - back)
                if turn in (9, 99):
                    print(f"after {turn + 1} returns:", *footprint(), sep="\n  ")
    print(f"seconds to resume: median {np.median(delays):.1f}, most {max(delays):.1f}")


def frames():
    fast = "-re -f lavfi -i testsrc2=s=160x120:r=400"
    with publisher(PORT, fast), foveate.run(TINY, URL, outputs=outputs()) as loop:
        for count, _ in enumerate(itertools.islice(loop, 100_000), 1):
            if count in (10_000, 100_000):
                print(f"after {count} frames:", *footprint(), sep="\n  ")


def cost(bundle, clip):
    """Inside one run, since two runs differ by more than the outputs cost."""
    for name, chosen in ("without video", outputs()), ("with", outputs(video=FOLDER / "v.mp4")):
        with foveate.run(bundle, clip, loop=True, duration_s=25, outputs=chosen) as loop:
            (dispatch,), spent = loop._listeners, [0.0]
            for method in ("frame", "event"):

                def timed(*arguments, call=getattr(dispatch, method), spent=spent):  # noqa: B008
                    before = time.thread_time()
                    call(*arguments)
                    spent[0] += time.thread_time() - before

                setattr(dispatch, method, timed)
            others = [t for t in threading.enumerate() if t.name not in ("MainThread", "telemetry")]
            clocks = [time.pthread_getcpuclockid(thread.ident) for thread in others]
            before = time.thread_time(), sum(map(time.clock_gettime, clocks))
            count = len(list(loop))
            own = time.thread_time() - before[0] - spent[0]
            threads = sum(map(time.clock_gettime, clocks)) - before[1]
        print(
            f"{name}: {1000 * own / count:.2f} ms a frame, plus {spent[0] / own:.1%} in the loop's "
            f"thread and {threads / own:.1%} in the outputs' own"
        )


if __name__ == "__main__":
    with mediamtx(FOLDER, PORT, "secret"), mosquitto(FOLDER, BROKER):
        parts = {"age": age, "returns": returns, "frames": frames, "outputs": cost}
        parts[sys.argv[1]](*sys.argv[2:])
