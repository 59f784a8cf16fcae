"""Video files as users bring them, and the ones that we record."""

import json
import re
import resource
import signal
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from fakes import ColourReader, visiting
from scenes import shot
from servers import program, started, until
from synthetic import coloured_frame, write_video

from foveate import Budget
from foveate.edge.camera import Camera
from foveate.edge.images import read_image, write_image
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop
from foveate.edge.outputs import recording
from foveate.edge.sources.opening import open_source
from foveate.edge.sources.video import Video
from foveate.models import folders


def crossing(seconds):
    """Something red is in view from 2 s to 7 s."""
    frame = shot(seconds)
    if 2 <= seconds < 7:
        frame[100:160, (x := round(30 * seconds)) : x + 60] = 255, 0, 0
    return frame


def write_clip(path, times, picture=crossing, shape=None, **options):
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("libx264", 30, {"g": "10", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width, _ = picture(0).shape
        stream.codec_context.time_base = Fraction(1, 30)
        stream.codec_context.sample_aspect_ratio = shape or Fraction(1)
        for seconds in times:
            frame = av.VideoFrame.from_ndarray(picture(seconds), "rgb24")
            frame.pts = round(30 * seconds)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return path


def watched(source, **options):
    opened = open_source(str(source), every_frame=True, **options)
    with Loop([Camera(ColourReader().recognizer(), opened)], Budget()) as loop:
        return list(loop.events()), loop.status().frames


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_a_visit_is_timed_by_the_files_own_stamps(tmp_path, suffix):
    times = [*np.arange(0, 2, 1 / 30), *np.arange(2, 7, 0.1), *np.arange(7, 10, 1 / 30)]
    (visit,), _ = watched(write_clip(tmp_path / f"a{suffix}", times))
    assert (visit.duration_s, *visit.offset_s) == pytest.approx((5, 2, 7), abs=0.25)
    assert visit.end - visit.start == pytest.approx(visit.duration_s, abs=1e-3)


def test_fps_samples_a_file_and_does_not_slow_it(tmp_path):
    (visit,), frames = watched(write_clip(tmp_path / "a.mp4", np.arange(300) / 30), fps=5)
    assert frames == 50 and visit.duration_s == pytest.approx(5, abs=0.45)


def test_stamps_that_start_again_run_on(tmp_path):
    part = write_clip(tmp_path / "a.ts", np.arange(60) / 30).read_bytes()
    (tmp_path / "both.ts").write_bytes(part + part)
    times = [one.time_s for one in Video(tmp_path / "both.ts")]
    assert times == pytest.approx(np.arange(120) / 30, abs=0.04)


def test_a_clock_that_is_set_back_does_not_end_a_visit_before_its_start(monkeypatch):
    class Setter(Listener):
        def frame(self, result, frame):
            if result.frame == 45:
                monkeypatch.setattr("time.time", lambda: 1e9)

    with visiting("wren") as loop:
        loop.listen(Setter())
        (visit,) = loop.events()
    assert (visit.start, visit.end) == pytest.approx((1e9 - 3, 1e9), abs=0.2)


def test_wide_pixels_are_stretched(tmp_path):
    first = next(iter(Video(write_clip(tmp_path / "a.mp4", [0], shape=Fraction(3, 2)))))
    rows, columns, _ = crossing(0).shape
    assert first.image().shape == (rows, 1.5 * columns, 3)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_phones_video_is_upright_as_ffmpeg_shows_it(tmp_path, degrees):
    plain, turned, ffmpeg = (
        write_clip(tmp_path / "a.mp4", [3]),
        tmp_path / "b.mp4",
        program("ffmpeg"),
    )
    content = plain.read_bytes()
    sine, cosine = (round(65536 * f(np.radians(degrees))) for f in (np.sin, np.cos))
    matrix, at = struct.pack(">5i", cosine, sine, 0, -sine, cosine), content.index(b"tkhd") + 44
    turned.write_bytes(content[:at] + matrix + content[at + len(matrix) :])
    subprocess.run([ffmpeg, "-v", "error", "-i", turned, tmp_path / "b.png"], check=True)
    (ours,), wanted = [one.image() for one in Video(turned)], read_image(tmp_path / "b.png")
    assert ours.shape == wanted.shape and np.abs(ours.astype(int) - wanted).mean() < 2


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("fault", ["zeroed", "cut"])
def test_a_damaged_video_is_read_on_and_its_loss_is_said(cli, bundle, tmp_path, suffix, fault):
    path = write_clip(tmp_path / f"a{suffix}", np.arange(300) / 30, movflags="faststart")
    content = path.read_bytes()
    middle = len(content) // 2
    rest = bytes(4096) + content[middle + 4096 :] if fault == "zeroed" else b""
    path.write_bytes(content[:middle] + rest)
    done = cli("run", bundle, path, "--every-frame", "--jsonl=-")
    assert done.returncode == 1 and re.search(r"is (damaged at|cut short)", done.stderr)
    assert len(done.stdout.splitlines()) > (250 if rest else 100)


@pytest.mark.parametrize(
    ("name", "frames", "words"),
    [("damaged", 1183, "6 frames are lost"), ("cut-short", 49, "after 4.9 of 14.0 s")],
)
def test_the_shared_faulty_videos(shared, name, frames, words):
    losses = []
    assert sum(1 for _ in Video(shared / f"faulty-videos/{name}.mp4", losses.append)) == frames
    assert words in losses[0]


def test_each_video_of_a_folder_is_a_scene_of_its_own(tmp_path, warnings):
    clips = [write_clip(tmp_path / name, np.arange(50) / 10) for name in ("1.mp4", "4.MOV")]
    write_image(tmp_path / "2.png", shot(0))
    (tmp_path / "3.avi").write_text("not a video")
    visits, frames = watched(tmp_path)
    assert frames == 101 and "3.avi is damaged" in warnings.text
    assert [visit.file for visit in visits] == list(map(str, clips))
    assert [visit.offset_s for visit in visits] == [pytest.approx((2, 5), abs=0.25)] * 2


def test_classify_and_class_folders_read_videos(cli, bundle, tmp_path):
    rng = np.random.default_rng(0)
    for name in ("2", "10"):
        (tmp_path / name).mkdir()
        write_video(tmp_path / name / "a.avi", [coloured_frame(name, rng) for _ in range(30)], 10)
    lines = map(json.loads, cli("classify", bundle, tmp_path, "--json").stdout.splitlines())
    found = [(line["path"].split("/")[-2], line["offset_s"]) for line in lines]
    assert found == [(name, second) for name in ("2", "10") for second in range(3)]
    assert [len(paths) for paths in folders.find_classes(tmp_path).values()] == [6, 6]


def test_restarts_keep_every_recording_and_a_source_is_never_touched(cli, bundle, tmp_path):
    for _ in range(3):
        with visiting("wren", video=tmp_path / "rec.mp4") as loop:
            list(loop)
    assert {path.name for path in tmp_path.iterdir()} == {"rec.mp4", "rec.1.mp4", "rec.2.mp4"}
    first = (tmp_path / "rec.1.mp4").read_bytes()
    done = cli("run", bundle, "rec.1.mp4", "--video=rec.mp4", "--every-frame", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "rec.1.mp4").read_bytes() == first
    assert [sum(1 for _ in Video(path)) for path in tmp_path.iterdir()] == [90] * 4
    assert (
        "write into the source" in cli("run", bundle, ".", "--video=rec.mp4", cwd=tmp_path).stderr
    )


def test_the_quota_takes_only_our_own_oldest_recordings(tmp_path):
    with visiting("wren") as loop:
        result = next(iter(loop))
    theirs, rng = write_clip(tmp_path / "rec.mp4", [0]).read_bytes(), np.random.default_rng(0)
    video = recording.Recording(tmp_path / "rec.mp4", 2e6, None)
    for slot in range(300):
        video.write((slot, result, coloured_frame("2", rng), (0, 0)))
    video.close()
    assert (tmp_path / "rec.1.mp4").read_bytes() == theirs and not (tmp_path / "rec.2.mp4").exists()
    assert 1e6 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 2.3e6


@pytest.mark.parametrize("suffix", recording.FORMATS)
def test_a_recording_outlasts_a_kill(bundle, photos, tmp_path, suffix):
    path = tmp_path / f"rec{suffix}"
    command = sys.executable, "-m", "foveate", "run", bundle, photos, "--loop", "--video", path
    with started(*command):
        until(lambda: path.exists() and path.stat().st_size > 20_000)
    assert sum(1 for _ in Video(path)) >= 2


def test_a_full_disk_leaves_a_readable_recording_and_fails_the_run(cli, bundle, photos, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    flags = "--loop", "--duration=6s", f"--video={tmp_path}/rec.mp4"
    done = cli("run", bundle, photos, *flags, preexec_fn=limit)
    assert done.returncode == 1 and "File too large" in done.stderr
    assert sum(1 for _ in Video(tmp_path / "rec.mp4")) >= 5


def test_a_title_that_is_not_utf8_is_no_damage(tmp_path):
    path = write_clip(tmp_path / "clip.mkv", np.arange(5) / 30)
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", b"Caf\xe9"))
    assert len(list(Video(path))) == 5
