"""Where there is no fixed background, or the user asks about the scene itself."""

import cv2
import numpy as np
import pytest
from fakes import ColourReader, RedSpotter
from scenes import BLUE, GROUND, RED, ground, shot, watch

from foveate import Budget, Framing
from foveate.edge.camera import Camera
from foveate.edge.images import write_image
from foveate.edge.loop import Loop
from foveate.edge.sources.opening import open_source
from foveate.edge.tracking.thumbnails import is_blank, thumbnail

DOOR = RED, 100, 30, 120, 120


def glanced(seen):
    return [result.frame for result in seen.results if not result.reused]


def test_a_still_noisy_scene_is_paid_for_once_until_its_recheck():
    assert glanced(watch(shot, 4.5, 10, whole_frame=True)) == pytest.approx([0, 30], abs=1)


@pytest.mark.parametrize("whole_frame", [True, False])
def test_without_reuse_every_frame_is_glanced_at(whole_frame):
    seen = watch(shot, 1, 10, options={"reuse": False}, whole_frame=whole_frame)
    assert glanced(seen) == list(range(10))


@pytest.mark.parametrize("other", [GROUND[::-1].copy(), GROUND[:100], GROUND // 4])
def test_another_scene_discards_the_answer_at_once(other):
    seen = watch(lambda t: shot(t, DOOR) if t < 0.2 else other, 0.3, 10, whole_frame=True)
    assert [result.label for result in seen.results] == ["red", "red", "none"]


def test_a_slow_fade_is_noticed():
    seen = watch(lambda t: GROUND + np.uint8(20 * t), 2.5, 10, whole_frame=True)
    assert len(glanced(seen)) >= 3


@pytest.mark.parametrize("rules", [{"whole_frame": True}, {"backdrop": False}])
def test_a_state_that_never_changes_is_a_visit(rules):
    seen = watch(lambda t: shot(t, DOOR), 5, 10, **rules)
    assert seen.labels == ["red"] and seen.results[-1].state == "red"
    assert not watch(lambda t: shot(t, DOOR), 5, 10).visits
    masked = Framing(masks=((90, 20, 230, 160),))
    assert not watch(lambda t: shot(t, DOOR), 5, 10, framing=masked, **rules).visits


def test_behind_the_objects_the_label_still_describes_the_frame():
    result = watch(lambda t: shot(t, DOOR), 2, 10).results[-1]
    assert (result.label, result.state, result.objects) == ("red", "none", [])


def test_a_moving_camera_is_recognized_by_whole_frames():
    world = np.hstack([ground(seed) for seed in range(12)])

    def film(t):
        x = round(400 * t)
        return shot(t, *[DOOR] * (2 < t < 6), on=world[:, x : x + 320])

    (visit,) = watch(film, 8).visits
    assert visit.box == (0, 0, 320, 180) and visit.offset_s == pytest.approx((2, 6), abs=0.3)


def test_each_of_a_folders_unrelated_pictures_gets_its_own_answer(tmp_path):
    colours = [RED, BLUE, BLUE, RED, RED, BLUE] * 3
    for number, colour in enumerate(colours):
        write_image(tmp_path / f"{number}.png", shot(0, (colour, *DOOR[1:]), on=ground(number)))
    source = open_source(str(tmp_path), every_frame=True)
    with Loop([Camera(ColourReader().recognizer(), source)], Budget()) as loop:
        found = [(result.label, result.reused) for result in loop]
    assert found == [("red" if colour == RED else "blue", False) for colour in colours]


def test_a_tight_cap_reaches_the_full_answer_over_frames_and_keeps_it_through_a_recheck(
    monkeypatch,
):
    monkeypatch.setattr(
        "foveate.edge.control.controller.Controller._looking", lambda *_: (0.7, 1, "latency")
    )
    seen = watch(lambda t: shot(t, (RED, 70, 5, 30, 30)), 4.5, 10, RedSpotter(), whole_frame=True)
    steps = [(len(result.fixations), result.stop_reason) for result in seen.results[:4]]
    assert steps == [(1, "budget"), (2, "budget"), (3, "tau"), (3, "tau")]
    assert {len(result.fixations) for result in seen.results[2:]} == {3}
    assert seen.calls.count("glance") == 2
    assert max(result.new_fixations for result in seen.results) == 1


def test_a_black_or_covered_lens_is_blank_but_a_small_bird_in_the_sky_is_not():
    def noisy(picture, deviation):
        grain = np.random.default_rng(0).normal(0, deviation, picture.shape)
        return thumbnail(cv2.add(picture, grain, dtype=cv2.CV_8U))

    finger = np.linspace(60, 200, 640)[None, :, None] * np.ones((480, 1, 1)) * (1, 0.4, 0.3)
    sky = np.full((480, 640, 3), 200.0)
    sky[100:116, 100:116] = 90
    pictures = noisy(0 * sky, 20), noisy(finger, 4), noisy(sky, 4)
    assert list(map(is_blank, pictures)) == [True, True, False]
