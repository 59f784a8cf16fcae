"""Several RTSP cameras in one `foveate run common`: several.py CAMERAS_FOLDER WORK_FOLDER [PART...]

The parts are together, shares, memory and history. The streams, the broker and the loop are real,
and the board's power is simulated. It needs ffmpeg, mediamtx and mosquitto.
"""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from os import environ
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import msgspec
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))
from fakes import NOON, visit, visiting
from paho.mqtt import client as paho
from servers import free_port, mediamtx, mosquitto, started, until
from simulated_board import CORE_W, Board

import foveate
from foveate.calibrate import passes
from foveate.edge.control import channel
from foveate.edge.history.store import History
from foveate.edge.records import Event

FPS, LEAD_IN, WINDOW_S, SETTLING_S = 30, 120, 10, 5
DELAY_S = 0.22  # from starting a stream to a result, beyond the time in the clip
# Frames of each clip: those that are played, and those in which nothing passes.
PLAYED = {"fall": (0, 1600), "office": (0, 2050), "pedestrian": (0, 1099), "traffic": (0, 1570)}
EMPTY = {"fall": (1010, 1450), "office": (0, 500), "pedestrian": (0, 270)}
cameras, work, rtsp, broker = Path(sys.argv[1]), Path(sys.argv[2]), free_port(), free_port()
FOVEATE = sys.executable, "-m", "foveate"


def as_a_camera_sends(name, first, last, back_and_forth=False):
    """With a key frame each second, after a still picture during which the loop connects."""
    out, cut = work / f"{name}-{first}-{last}.mp4", f"trim=start_frame={first}:end_frame={last}"
    ends = "split[a][b];[b]reverse[r];[a][r]concat" if back_and_forth else f"loop={LEAD_IN}:1:0"
    coding = "-preset", "veryfast", "-crf", "18", "-bf", "0", "-g", "30", "-sc_threshold", "0"
    command = "ffmpeg", "-v", "error", "-i", cameras / f"{name}.mp4", "-filter_complex"
    if not out.exists():
        subprocess.run(
            [*command, f"{cut},{ends},setpts=N/30/TB", *coding, "-r", "30", out], check=True
        )
    return out


@contextmanager
def serving(videos, *flags):
    """The loop and a simulated board, with every video streamed again and again."""
    tables = (
        f'[cameras.{n}]\nsource = "rtsp://viewer:secret@127.0.0.1:{rtsp}/{n}"\n' for n in videos
    )
    (work / "site.toml").write_text("".join(tables))
    board, heard, client = Board(work / "board"), [], paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, m: heard.append(
        (time.time(), msgspec.json.decode(m.payload, type=Event))
    )
    client.connect("127.0.0.1", broker)
    client.subscribe([("site/+/visit/#", 1), ("site/+/arrival/#", 1)])
    client.loop_start()
    outputs = (
        f"--mqtt=127.0.0.1:{broker}/site",
        "--home-assistant",
        f"--history-file={work}/runs.sqlite",
    )
    command = *FOVEATE, "run", "common", f"--config={work}/site.toml", *outputs, *flags
    with ExitStack() as stack:
        loop = stack.enter_context(
            started(*command, env=environ | {"FOVEATE_SYSROOT": str(board.root)})
        )
        until(lambda: any(one.camera == "down" for one in channel.running().values()), 600)
        family = [psutil.Process(loop.pid), *psutil.Process(loop.pid).children()]
        board.pids += [process.pid for process in family]
        board.start()
        for name, video in videos.items():
            sending = f"-c copy -rtsp_transport tcp -f rtsp rtsp://127.0.0.1:{rtsp}/{name}"
            stack.enter_context(
                started("ffmpeg", "-re", "-stream_loop", -1, "-i", video, *sending.split())
            )
        run = SimpleNamespace(began=time.time(), heard=heard, family=family, board=board)
        yield run
        run.status, run.ended, board.on = channel.ask({}, loop.pid)[0], time.time(), False
        run.loop_w = (
            CORE_W * (sum(family[0].cpu_times()[:2]) - run.cpu_s) / (run.ended - run.steady)
        )
        board.join()
        loop.terminate()
        loop.wait()
    client.disconnect()


def play(videos, seconds, *flags):
    with serving(videos, *flags) as run:
        time.sleep(SETTLING_S)
        run.cpu_s, run.steady = sum(run.family[0].cpu_times()[:2]), time.time()
        time.sleep(seconds - SETTLING_S)
        run.memory = [process.memory_full_info() for process in run.family]
    times, watts, lasted, _ = np.array(run.board.log).T
    starts = np.arange(run.steady, run.ended - WINDOW_S, 0.5)
    windows = ((times > start) & (times <= start + WINDOW_S) for start in starts)
    run.watts = np.array([np.average(watts[each], weights=lasted[each]) for each in windows])
    return run


def found(name, visits, common, first):
    """Of the passes in the first playing, which has the clip's frame `first` as its frame 0."""
    known = passes.read_passes(cameras / passes.FILE, cameras / f"{name}.mp4")
    shifted = [
        msgspec.structs.replace(v, frames=tuple(first + n for n in v.frames)) for v in visits
    ]
    missed, extra = passes.match(shifted, known, common, FPS)
    return f"{len(known.passes) - len(missed)} of {len(known.passes)} (+{len(extra)})"


def report(run, common):
    for one in run.status.cameras:
        visits = [e for _, e in run.heard if (e.event, e.camera) == ("visit", one.name)]
        # Frames count from the first packet, which may come at any moment between key frames.
        joined_s = np.median([v.time - v.frames[1] / FPS for v in visits] or [0]) - run.began
        first = PLAYED[one.name][0] - LEAD_IN + round(FPS * (joined_s - DELAY_S))
        counts = f"{one.observations} observations, {one.frames} frames, {one.dropped} dropped"
        print(f"  {one.name}: {found(one.name, visits, common, first)}; {counts} [{joined_s:.2f}]")


def together():
    videos = {name: as_a_camera_sends(name, *frames) for name, frames in PLAYED.items()}
    common, seconds = (
        foveate.load("common"),
        (max(b - a for a, b in PLAYED.values()) + LEAD_IN) / FPS,
    )
    for name, video in videos.items():
        with foveate.run("common", video, every_frame=True) as loop:
            print(
                name, "alone:", found(name, list(loop.events()), common, PLAYED[name][0] - LEAD_IN)
            )
    free = play(videos, seconds)
    print(f"together: {free.watts.mean():.2f} W, of which the loop's process {free.loop_w:.2f}")
    report(free, common)
    arrivals = [(heard, event) for heard, event in free.heard if event.event == "arrival"]
    ids = {event.id for _, event in free.heard if event.event == "visit"}
    lone = sum(event.id not in ids for _, event in arrivals)
    delays = [1000 * (heard - event.time) for heard, event in arrivals]
    print(len(delays), "arrivals for", len(ids), "visits;", lone, "became none")
    print(f"ms from naming to subscriber: median {np.median(delays):.1f}, most {max(delays):.1f}")
    for share in (0.7, 0.55, 0.4):
        limit = round(free.watts.mean() - (1 - share) * free.loop_w, 2)
        held = play(videos, seconds, f"--power={limit}")
        errors = 100 * (held.watts / limit - 1)
        print(f"at {limit} W: 10 s means {errors.min():+.1f}% to {errors.max():+.1f}%")
        report(held, common)


def shares():
    videos = {name: as_a_camera_sends(name, *frames, True) for name, frames in EMPTY.items()}
    videos["traffic"] = as_a_camera_sends("traffic", *PLAYED["traffic"])
    each = play(videos, (PLAYED["traffic"][1] + LEAD_IN) / FPS).status.cameras
    total = sum(one.observations for one in each)
    print(
        "observations:",
        *(f"{c.name} {c.observations} ({c.observations / total:.0%})" for c in each),
    )


def memory():
    totals = []
    for names in (["traffic"], list(PLAYED)):
        run = play({name: as_a_camera_sends(name, *PLAYED[name]) for name in names}, 20)
        totals.append(np.sum([(m.pss / 1e6, m.rss / 1e6) for m in run.memory], 0))
        print(len(names), "cameras, MB in all as PSS and RSS:", totals[-1].round())
    print("each added camera:", ((totals[1] - totals[0]) / 3).round())


def history():
    """A year of visits, with no pictures, as a full quota leaves all but the newest."""
    path, rng = work / "history.sqlite", np.random.default_rng(0)
    if not path.exists():
        store = History(path, 1e9)
        with store.opened() as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA journal_mode = MEMORY")
        for start in np.sort(rng.uniform(NOON - 365 * 86400, NOON, 100_000)).tolist():
            store.add(
                visit(start, f"label {rng.integers(20)}", f"camera {rng.integers(4)}"), None, []
            )
    for flags in ("", "--label=label 3", "--count", "--by=day,label", "--json", "--csv"):
        command, began = (
            [*FOVEATE, "visits", f"--history-file={path}", *filter(None, [flags])],
            time.time(),
        )
        lines = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n")
        print(f"visits {flags}: {time.time() - began:.2f} s for {lines} lines")
    with visiting("wren", history=path, view="0", token="open-sesame") as loop:
        for query in ("", "label=label+3&camera=camera+1", "offset=99000"):
            began = time.time()
            page = json.load(
                urlopen(f"{loop.view}/history?zone=Europe/Rome&{query}&token=open-sesame")
            )
            print(
                f"the page's {query}: {time.time() - began:.2f} s for {len(page['visits'])} visits"
            )


work.mkdir(parents=True, exist_ok=True)
with mediamtx(work, rtsp, "secret"), mosquitto(work, broker):
    parts = {"together": together, "shares": shares, "memory": memory, "history": history}
    for part in sys.argv[3:] or parts:
        parts[part]()
