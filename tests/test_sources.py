import math
import threading
import time

import numpy as np
import pytest
from fakes import Camera
from synthetic import write_video

from foveate import FoveateError
from foveate.edge import sources
from foveate.edge.images import write_image

RED = (255, 0, 0)


class Clock:
    """Stands in for both time.monotonic and the stop event, so that nothing really waits."""

    now = 100.0

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds
        return False


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(sources, "time", Clock())
    return sources.time


@pytest.fixture
def video(tmp_path):
    frames = [np.full((48, 64, 3), (255, 10 * number, 0), np.uint8) for number in range(10)]
    return str(write_video(tmp_path / "clip: one.avi", frames, fps=20))


def drain(source, clock, work_s=0.0, most=99):
    frames = []
    while len(frames) < most and (frame := source.next(-math.inf, clock)):
        frames.append(frame)
        clock.now += work_s
    source.close()
    return frames


def test_a_video_plays_at_its_own_rate_in_rgb(video, clock):
    frames = drain(sources.open_source(video, None, False, False), clock)
    assert [frame.captured - 100 for frame in frames] == pytest.approx(np.arange(10) / 20)
    assert frames[0].image[0, 0] == pytest.approx(RED, abs=6)


def test_a_slow_reader_gets_the_newest_frame(video, clock):
    frames = drain(sources.open_source(video, None, False, False), clock, work_s=0.16)
    assert [frame.number for frame in frames] == [0, 3, 6, 9]
    assert [round(frame.image[0, 0, 1] / 10) for frame in frames] == [0, 3, 6, 9]


def test_every_frame_drops_none_and_a_loop_counts_on(video, clock):
    frames = drain(sources.open_source(video, None, True, True), clock, work_s=1, most=25)
    assert [frame.number for frame in frames] == list(range(25))


def test_an_unreadable_picture_is_counted_and_passed_over(tmp_path, clock):
    write_image(tmp_path / "2.png", np.full((8, 8, 3), RED, np.uint8))
    (tmp_path / "1.png").write_text("not a picture")
    source = sources.open_source(str(tmp_path), 5, True, False)
    assert [frame.number for frame in drain(source, clock, most=2)] == [1, 3]
    assert source.unreadable == 1
    (tmp_path / "2.png").write_text("nor this")
    with pytest.raises(FoveateError, match="no frame that can be read"):
        drain(sources.open_source(str(tmp_path), 5, True, False), clock)


def test_a_webcam_gives_its_newest_frame_and_is_released(monkeypatch):
    monkeypatch.setattr("cv2.VideoCapture", Camera)
    source = sources.open_source("0", None, False, False)
    while Camera.last.grabbed < 12:
        time.sleep(0.01)
    frame = source.next(-math.inf, threading.Event())
    source.close()
    assert frame.number >= 10 and tuple(frame.image[0, 0]) == RED
    assert not Camera.last.opened


def test_a_missing_or_unplugged_webcam_is_named(monkeypatch):
    monkeypatch.setattr("cv2.VideoCapture", Camera)
    monkeypatch.setattr(Camera, "frames", 0)
    with pytest.raises(FoveateError, match="Cannot open camera 3"):
        sources.open_source("3", None, False, False)
    with pytest.raises(FoveateError, match="unplugged"):
        sources.open_source("0", None, False, False).next(-math.inf, threading.Event())
