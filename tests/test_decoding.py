"""Converting only the pixels that are read, and decoding only the frames that are."""

import subprocess

import av
import cv2
import numpy as np
import pytest
from fakes import ColourReader
from servers import program

from foveate import Budget
from foveate.edge.camera import Camera
from foveate.edge.lazy_images import lazy
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop
from foveate.edge.runtime.geometry import Box, pixels_of, resize
from foveate.edge.sources.frames import Pace
from foveate.edge.sources.opening import open_source
from foveate.edge.sources.video import Video

PICTURE = "gradients=s=320x240:r=30:seed=1:c0=red:c1=blue:c2=green:n=3:speed=0.02"


def encoded(path, coding, picture=PICTURE, seconds=3):
    command = f"-v error -f lavfi -i {picture} -t {seconds} -c:v libx264 -pix_fmt yuv420p {coding}"
    subprocess.run([program("ffmpeg"), *command.split(), path], check=True)
    return path


def test_any_turns_and_cuts_of_a_lazy_image_are_those_of_the_array():
    rng = np.random.default_rng(0)
    for _ in range(100):
        array = rng.integers(256, size=(*rng.integers(20, 60, 2), 3), dtype=np.uint8)
        image = lazy(array)
        for turns in rng.integers(4, size=3).tolist():
            rows, columns = array.shape[:2]
            box = Box(*rng.integers(4, size=2), columns - rng.integers(3), rows + 5)
            array = np.rot90(box.window(array), -turns)
            image = box.window(image).turned(90 * turns)
        assert image.shape == array.shape and np.array_equal(pixels_of(image), array)


@pytest.mark.parametrize(
    "coding",
    [
        "",
        "-colorspace bt709",
        "-pix_fmt yuvj420p",
        "-pix_fmt yuv444p -colorspace bt2020nc",
        "-pix_fmt yuv420p10le",
        "-pix_fmt gray",
    ],
)
def test_a_crop_has_the_colours_of_the_whole_frame(tmp_path, coding):
    shot = next(iter(Video(encoded(tmp_path / "a.mp4", f"-s 1280x720 {coding}", seconds=0.1))))
    whole, box = shot.image(), Box(133, 17, 800, 684)
    for size in (667, 40):
        ours, wanted = (resize(box.window(one), size, size) for one in (shot.lazy_image(), whole))
        assert cv2.absdiff(ours, wanted).mean() < 3


@pytest.mark.parametrize(
    ("coding", "pace", "most_frames", "longest_gap"),
    [
        ("-bf 3 -b_strategy 0 -g 30", Pace(interval_s=0.1), 55, 3),
        ("-bf 12 -b_strategy 0 -b-pyramid none -g 90", Pace(interval_s=0.1), 45, 4),
        ("-bf 0 -g 30", Pace(interval_s=0.1), 90, 1),
        ("-bf 0 -g 15", Pace(interval_s=1, key_frames_only=True), 20, 15),
        ("-bf 3 -g 15", Pace(interval_s=1, key_frames_only=True), 20, 20),
        ("-bf 0 -g 900", Pace(interval_s=1, key_frames_only=True), 90, 1),
    ],
)
def test_skipping_leaves_the_other_frames_as_they_were(
    tmp_path, coding, pace, most_frames, longest_gap
):
    path, losses = encoded(tmp_path / "a.mp4", f"{coding} -sc_threshold 0"), []
    every, some = list(Video(path)), list(Video(path, losses.append, lambda: pace))
    assert len(some) <= most_frames and not losses
    assert np.diff([shot.number for shot in some]).max() <= longest_gap
    for shot in some:
        assert shot.time_s == pytest.approx(every[shot.number].time_s)
        assert np.array_equal(shot.image(), every[shot.number].image())


def test_decoding_goes_on_whole_after_key_frames_alone(tmp_path):
    path, paces = encoded(tmp_path / "a.mp4", "-g 15 -sc_threshold 0"), [Pace(0, 1, True)]
    every, numbers = list(Video(path)), []
    for shot in Video(path, pace=lambda: paces[-1]):
        paces.append(Pace() if shot.number >= 45 else paces[0])
        numbers.append(shot.number)
        assert np.array_equal(shot.image(), every[shot.number].image())
    assert numbers[-46:] == [30, *range(45, 90)]


class Paces(Listener):
    def __init__(self, source, reads_results):
        self.asked, self.results, self.reads_results = [], [], lambda _: reads_results
        source.next = lambda pace, stop, give=source.next: (
            self.asked.append(pace) or give(pace, stop)
        )

    def frame(self, result, frame):
        self.results.append(result)


@pytest.mark.parametrize(
    ("budget", "is_logged", "interval_s"),
    [(Budget(), False, 0.1), (Budget(), True, 0), (Budget(latency_ms=500), False, 0)],
)
def test_a_tracked_scene_is_read_ten_times_a_second_unless_each_frame_counts(
    tmp_path, budget, is_logged, interval_s
):
    source = open_source(str(encoded(tmp_path / "a.mp4", "", "smptebars=r=30", seconds=1)))
    with Loop([Camera(ColourReader().recognizer(), source)], budget) as loop:
        loop.listen(paces := Paces(source, is_logged))
        assert not list(loop.events())
    assert paces.asked[-1][1:] == (interval_s, False)
    if interval_s:
        assert len(paces.results) <= 12 and np.median([r.dropped for r in paces.results]) == 0


def test_a_power_budget_ends_by_decoding_only_key_frames(tmp_path):
    path = encoded(tmp_path / "a.mp4", "-g 15 -sc_threshold 0", "smptebars=r=30", seconds=30)
    source, late = open_source(str(path)), []
    with Loop([Camera(ColourReader().recognizer(), source)], Budget(power_w=0.1)) as loop:
        for result in loop:
            if loop.controller.settings.interval_s > 1 and len(late := [*late, result.frame]) == 5:
                break
    with av.open(path) as video:
        keys = [number for number, frame in enumerate(video.decode()) if frame.key_frame]
    assert len(late) == 5 and set(late[2:]) <= set(keys)
