import numpy as np
import pytest
from synthetic import write_video

from foveate import FoveateError
from foveate.edge.images import write_image
from foveate.edge.runtime.geometry import pixels_of
from foveate.edge.sources import playback
from foveate.edge.sources.frames import Framing, Pace
from foveate.edge.sources.opening import open_source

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
    monkeypatch.setattr(playback, "time", Clock())
    return playback.time


@pytest.fixture
def video(tmp_path):
    frames = [np.full((48, 64, 3), (255, 10 * number, 0), np.uint8) for number in range(10)]
    return str(write_video(tmp_path / "clip: one.avi", frames, fps=20))


def drain(source, clock, work_s=0.0, most=99):
    frames = []
    while len(frames) < most and (frame := source.next(Pace(), clock)):
        frames.append(frame._replace(image=pixels_of(frame.image)))
        clock.now += work_s
    source.close()
    return frames


def test_a_video_plays_at_its_own_rate_in_rgb(video, clock):
    frames = drain(open_source(video, None, False, False), clock)
    assert [frame.captured - 100 for frame in frames] == pytest.approx(np.arange(10) / 20)
    assert frames[0].image[0, 0] == pytest.approx(RED, abs=6)


def test_a_slow_reader_gets_the_newest_frame(video, clock):
    frames = drain(open_source(video, None, False, False), clock, work_s=0.16)
    assert [frame.number for frame in frames] == [0, 3, 6, 9]
    assert [round(frame.image[0, 0, 1] / 10) for frame in frames] == [0, 3, 6, 9]


def test_every_frame_drops_none_and_a_loop_counts_on(video, clock):
    frames = drain(open_source(video, None, True, True), clock, work_s=1, most=25)
    assert [frame.number for frame in frames] == list(range(25))


def test_an_unreadable_picture_is_counted_and_passed_over(tmp_path, clock):
    write_image(tmp_path / "2.png", np.full((8, 8, 3), RED, np.uint8))
    (tmp_path / "1.png").write_text("not a picture")
    source = open_source(str(tmp_path), 5, True, False)
    assert [frame.number for frame in drain(source, clock, most=2)] == [1, 3]
    assert source.unreadable == 1
    (tmp_path / "2.png").write_text("nor this")
    with pytest.raises(FoveateError, match="no frame that can be read"):
        drain(open_source(str(tmp_path), 5, True, False), clock)


def test_frames_are_sized_then_turned_then_cut(tmp_path, clock):
    picture = np.zeros((80, 160, 3), np.uint8)
    picture[:40, :40] = RED
    write_image(tmp_path / "1.png", picture)
    (frame,) = drain(
        open_source(str(tmp_path), framing=Framing.parse("80X80", 90, "20, 0, 40, 20")), clock
    )
    assert frame.image.shape == (20, 20, 3) and (frame.image == RED).all()
    with pytest.raises(FoveateError, match="leaves the 160x80 frame"):
        drain(open_source(str(tmp_path), framing=Framing(roi=(0, 0, 161, 9))), clock)
