"""`common` on real fixed cameras: cameras.py CAMERAS_FOLDER WORK_FOLDER [PART...]

The parts are passes, speed, site, live and standing. For `passes`, any disturbed copies of the
clips are taken from WORK_FOLDER, where they are named CLIP-KIND.mp4. It needs ffmpeg.
"""

import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import foveate
from foveate import library
from foveate.calibrate import passes
from foveate.calibrate.footprint import Stopwatch
from foveate.calibrate.video_benchmark import benchmark_video
from foveate.edge.camera import Camera
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop
from foveate.edge.sources.opening import open_source
from foveate.edge.sources.video import Video
from foveate.models.default import BASELINE
from foveate.models.words.vocabulary import COMMON

EMPTY_TREE = "fall", 1010, 1450  # frames in which only the tree moves
cv2.setNumThreads(1)
cameras, work, common = Path(sys.argv[1]), Path(sys.argv[2]), foveate.load("common")
clips = sorted(cameras.glob("*.mp4"))


def edited(clip, name, filters):
    out = work / "edited" / f"{clip.stem}-{name}.mp4"
    out.parent.mkdir(parents=True, exist_ok=True)
    command = ["ffmpeg", "-v", "error", "-n", "-i", clip, "-vf", f"{filters},setpts=N/30/TB"]
    if not out.exists():
        subprocess.run([*command, "-preset", "veryfast", "-crf", "14", out], check=True)
    return out


def play(recognizer, video, budget=None, live=False, each=lambda *_: None):
    """Its visits, its frames' results, and the seconds in the networks."""
    (timed, stopwatch), listener, visits, results = Stopwatch.on(recognizer), Listener(), [], []
    listener.event = visits.append
    source = open_source(str(video), every_frame=not live)
    with Loop([Camera(timed, source)], budget or foveate.Budget()) as loop:
        loop.listen(listener)
        stopwatch.seconds = 0
        for result in loop:
            results.append(result)
            each(loop, result)
    return visits, results, stopwatch.seconds


def score(clip, visits, first=0):
    """Passes found and extra visits, of a video that starts at the clip's frame `first`."""
    known = passes.read_passes(cameras / passes.FILE, clip)
    known = known._replace(passes=[one for one in known.passes if one.frame >= first])
    for visit in visits:
        visit.frames = tuple(first + frame for frame in visit.frames)
    missed, extra = passes.match(visits, known, common, 30)
    return np.array([len(known.passes) - len(missed), len(extra)])


def found_passes():
    kinds = sorted({path.stem.partition("-")[2] for path in work.glob("*-*.mp4")})
    for kind in [None, *kinds]:
        videos = [work / f"{clip.stem}-{kind}.mp4" if kind else clip for clip in clips]
        scores = [score(c, play(common, v)[0]) for c, v in zip(clips, videos, strict=True)]
        print(kind or "as they are", "found and extra:", sum(scores), *scores)


def speed():
    static, total = {"ViT-S": foveate.load(library.built_bundle(BASELINE, None))}, 0
    name, first, last = EMPTY_TREE
    tree = edited(cameras / f"{name}.mp4", "empty", f"trim=start_frame={first}:end_frame={last}")
    for video in [*clips, tree]:
        found = benchmark_video(common, static, video)
        costs = np.array([found.cpu_ms, found.network_ms, *(r.cpu_ms for r in found.rivals)])
        print(video.stem, "ms a frame:", costs.round(2), "times:", (costs[2:] / costs[0]).round(1))
        total = total + (video != tree) * found.frames * np.r_[costs, 1]
    print("all, ms a frame:", (total[:4] / total[4]).round(2), (total[2:4] / total[0]).round(1))


def site():
    for clip in clips:
        half, out = sum(1 for _ in Video(clip)) // 2, work / f"{clip.stem}.checkpoint"
        foveate.distill(edited(clip, "first", f"trim=end_frame={half}"), out=out, classes=COMMON)
        second = edited(clip, "second", f"trim=start_frame={half}")
        for name, model in (("common", common), ("taught", foveate.load(out))):
            visits, _, seconds = play(model, second)
            print(clip.stem, name, f"{seconds:.2f} s, found and extra:", score(clip, visits, half))


def live():
    """An object is in full view once its blob is clear of the border, and half its usual size."""
    delays, free, held = [], 0, 0
    for clip in clips:
        views, named = defaultdict(list), {}

        def note(loop, result, views=views, named=named):
            for one in loop.cameras[0].watcher._objects:
                if one.track.is_visible and not one.track.is_cut:
                    views[one.id].append(
                        (result.time - result.age_ms / 1000, one.track.region.area)
                    )
            for one in result.objects:
                if one.label != "uncertain":
                    named.setdefault(one.id, result.time)

        visits, results, seconds = play(common, clip, live=True, each=note)
        for visit in (visit for visit in visits if visit.id in views and visit.id in named):
            times, areas = np.array(views[visit.id]).T
            delays.append(named[visit.id] - times[np.argmax(areas >= np.median(areas) / 2)])
        free = free + np.r_[score(clip, visits), seconds, sum(r.dropped for r in results)]
        _, results, networks = play(common, clip)
        limit = (sum(r.latency_ms for r in results) - 1000 * networks / 2) / len(results)
        visits, _, seconds = play(common, clip, foveate.Budget(latency_ms=limit), live=True)
        held = held + np.r_[score(clip, visits), seconds]
        print(clip.stem, f"limit {limit:.2f} ms; so far", free.round(2), held.round(2))
    print("found, extra, seconds in the networks, dropped:", free.round(2), "held:", held.round(2))
    within = np.mean(np.array(delays) <= 0.5)
    print(f"{len(delays)} delays, {within:.0%} within 0.5 s:", np.sort(delays).round(2))


def standing():
    office, pedestrian = cameras / "office.mp4", cameras / "pedestrian.mp4"
    videos = [edited(office, f"from-{n}", f"trim=start_frame={n}") for n in range(700, 1900, 100)]
    videos.append(edited(office, "leaves", "trim=end_frame=1000,reverse"))
    videos.append(edited(office, "two-minutes", "loop=3600:1:1000,noise=alls=4:allf=t"))
    videos.append(
        edited(
            pedestrian,
            "waits",
            "trim=start_frame=630:end_frame=800,tpad=start=150:start_mode=clone",
        )
    )
    videos.append(edited(pedestrian, "cross", "trim=start_frame=280:end_frame=455"))
    for video in videos:
        visits, results, _ = play(common, video)
        print(video.stem, [(v.label, v.frames) for v in visits], "then", results[-1].state)


parts = {"passes": found_passes, "speed": speed, "site": site, "live": live, "standing": standing}
for part in sys.argv[3:] or parts:
    parts[part]()
