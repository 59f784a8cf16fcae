"""Objects before a fixed camera, through the real loop."""

import threading

import cv2
import numpy as np
import pytest
from fakes import ColourReader, RedSpotter, filmed
from scenes import BLUE, GREEN, GROUND, RED, ground, path, shot, watch

from foveate import Budget, Framing
from foveate.edge.camera import Camera
from foveate.edge.governor import Governor
from foveate.edge.loop import Loop
from foveate.edge.sources.frames import Pace
from foveate.edge.tracking import objects
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.tracks import Track


def walker(t):
    return RED, path(t, (2, -30), (6, 330))


def disturbed(disturb):
    return lambda t: disturb(t, shot(t, walker(t)))


@pytest.mark.parametrize("fps", [3, 10, 30])
def test_one_who_passes_is_one_visit_and_is_paid_for_once(fps):
    seen = watch(lambda t: shot(t, walker(t)), 10, fps)
    (visit,) = seen.visits
    assert (visit.label, visit.camera) == ("red", "camera")
    assert visit.offset_s == pytest.approx((2.1, 5.9), abs=0.4)
    x0, y0, x1, y1 = visit.box
    assert (x1 - x0, y1 - y0) == pytest.approx((25, 51), abs=5)
    assert visit.picture[y0:y1, x0:x1].mean((0, 1)) == pytest.approx(RED, abs=35)
    assert seen.calls.count("encode") == 2  # the empty scene's, and the walker's
    result = seen.results[4 * fps]
    (one,) = result.objects
    assert (one.id, one.label, result.label, result.state) == (visit.id, "red", "red", "red")
    assert one.box[0] == pytest.approx(walker(4)[1], abs=12) and result.reused
    assert (seen.results[-1].state, seen.results[-1].objects) == ("none", [])


@pytest.mark.parametrize("other", [RED, BLUE])
def test_two_who_cross_are_two(other):
    seen = watch(lambda t: shot(t, walker(t), (other, path(t, (2, 330), (6, -30)), 76)), 9)
    assert sorted(seen.labels) == sorted(["red", "red" if other == RED else "blue"])
    before, after = ({o.id: o.box[0] for o in seen.results[n].objects} for n in (95, 150))
    assert max(before, key=before.get) == min(after, key=after.get)
    assert all(visit.duration_s > 3.3 for visit in seen.visits)


def test_one_who_stands_still_for_two_minutes_is_one_visit():
    stops = (1, -30), (3, 150), (123, 150), (125, 330)
    seen = watch(lambda t: shot(t, (RED, path(t, *stops))), 130, fps=10)
    (visit,) = seen.visits
    assert visit.duration_s == pytest.approx(124, abs=0.6)
    assert {result.state for result in seen.results[40:1230]} == {"red"}
    assert seen.calls.count("encode") == 2


def test_what_stays_for_good_becomes_scenery(monkeypatch):
    monkeypatch.setattr(objects, "SCENERY_S", 10)
    seen = watch(lambda t: shot(t, (RED, path(t, (1, -30), (3, 150)))), 30, fps=10)
    assert [round(visit.duration_s) for visit in seen.visits] == [12]
    assert seen.results[-1].state == "none"


class NeverEmpty(ColourReader):
    """It names anything, as a model without a class for empty scenes does."""

    labels = ("maze", "red", "blue", "green")


@pytest.mark.parametrize("model", [ColourReader, NeverEmpty])
def test_one_who_was_there_from_the_start_is_one_visit_and_leaves_no_ghost(model):
    seen = watch(lambda t: shot(t, (RED, path(t, (5, 150), (7, 330)))), 20, model=model())
    (visit,) = seen.visits
    assert visit.label == "red" and visit.offset_s == pytest.approx((0, 7), abs=0.5)
    assert {result.state for result in seen.results[240:]} == {"none"}


def test_one_who_was_there_from_the_start_and_only_fidgets_is_one_visit():
    def film(t):
        arm = RED, 174, 80, 16 * (t % 8 > 6), 14
        return shot(t, (RED, path(t, (30, 150), (32, 330))), *[arm] * (t < 30))

    assert watch(film, 36, fps=10).labels == ["red"]


@pytest.mark.parametrize("width", [8, 50])
def test_a_post_or_a_pillar_does_not_make_two_of_one(width):
    def behind(_, frame):
        frame[:, 140 : 140 + width] = GROUND[:, 140 : 140 + width]
        return frame

    assert watch(disturbed(behind), 9).labels == ["red"]


def clock(t, frame):
    text = f"2027-01-02 12:59:{(55 + int(t)) % 60:02}"
    return cv2.putText(frame, text, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))


def shake(t, frame):
    x, y = np.random.default_rng(round(30 * t)).integers(-5, 6, 2)
    back = np.float32([[1, 0, x], [0, 1, y]])
    return cv2.warpAffine(frame, back, frame.shape[1::-1], borderMode=cv2.BORDER_REFLECT)


def leaves(t, frame):
    for x, y in np.random.default_rng(round(30 * t)).integers((200, 0), (316, 45), (25, 2)):
        frame[y : y + 4, x : x + 4] = GREEN
    return frame


def noise(t, frame):
    grain = np.random.default_rng(round(30 * t)).normal(0, 12, frame.shape)
    return cv2.add(frame, grain, dtype=cv2.CV_8U)


def lights(t, frame):
    return frame if t > 4 else cv2.convertScaleAbs(frame, alpha=0.55)


def dusk(t, frame):
    return cv2.convertScaleAbs(frame, alpha=1 - t / 40)


def infrared(t, frame):
    return frame if t < 8 else (255 - frame.mean(2, keepdims=True) / 2).repeat(3, 2).astype("uint8")


@pytest.mark.parametrize("disturb", [clock, shake, leaves, noise, lights, dusk, infrared])
def test_a_disturbance_neither_makes_a_visit_nor_swallows_one(disturb):
    seen = watch(disturbed(disturb), 15, model=NeverEmpty())
    assert seen.labels == ["red"] and seen.visits[0].duration_s == pytest.approx(3.8, abs=0.6)


def test_a_camera_that_is_knocked_aside_starts_afresh():
    def film(t):
        return shot(t, (RED, path(t, (6, -30), (9, 330))), on=GROUND if t < 2 else ground(1))

    assert watch(film, 12, model=NeverEmpty()).labels == ["red"]


def test_what_the_reader_finds_to_be_nothing_is_not_paid_for_each_time():
    seen = watch(lambda t: shot(t, *[((0, 0, 0), 150)] * (t % 4 > 2)), 60, fps=10)
    assert not seen.visits and seen.calls.count("encode") <= 3


def test_masks_and_the_region_keep_their_place_at_another_resolution():
    def film(t):
        frame = shot(t, (BLUE, path(t % 8, (2, -30), (6, 330)), 10, 24, 30), walker(t % 8))
        return frame if t < 8 else cv2.resize(frame, (160, 90))

    assert sorted(watch(film, 16).labels) == ["blue", "blue", "red", "red"]
    seen = watch(film, 16, framing=Framing.parse(None, 0, "100,0,320,180", ["0,0,999,50"]))
    assert seen.labels == ["red", "red"]
    assert [visit.picture.shape for visit in seen.visits] == [(180, 220, 3), (90, 110, 3)]
    assert seen.results[360].objects[0].box[0] == pytest.approx(walker(4)[1] / 2, abs=8)


def test_a_model_for_wide_frames_is_aimed_at_the_object_however_sure_its_glance_is():
    seen = watch(lambda t: shot(t, walker(t)), 9, model=RedSpotter(scores=(0.9,) * 4))
    assert seen.labels == ["red"]


def test_tau_and_the_budgets_decide_what_an_object_gets():
    def fixations(**options):
        seen = watch(lambda t: shot(t, walker(t)), 9, **options)
        (one,) = seen.results[160].objects
        assert seen.labels == ["red"]
        return len(one.fixations), one.stop_reason

    assert fixations(options={"tau": 0}) == (0, "tau")
    assert fixations(options={"tau": 1}) == (4, "last_step")
    assert fixations(budget=Budget(latency_ms=0.001)) == (0, "budget")


def test_an_object_that_is_too_unsure_to_be_a_visit_gets_a_fixation_whatever_its_stop_score():
    rules = {"model": NeverEmpty(), "min_confidence": 0.9}
    assert watch(lambda t: shot(t, walker(t)), 9, options={"tau": 0.1}, **rules).labels == ["red"]
    assert not watch(lambda t: shot(t, walker(t)), 9, options={"tau": 0}, **rules).visits


def test_later_fixations_come_from_later_frames():
    (one,) = watch(lambda t: shot(t, walker(t)), 9, options={"tau": 1}).results[160].objects
    assert (np.diff([box[0] for box in one.fixations]) > 0).all()


def test_an_object_in_a_files_last_frames_is_still_named():
    assert watch(lambda t: shot(t, walker(t)), 2.5).labels == ["red"]


def test_the_shortest_visit_and_ignored_labels():
    assert not watch(lambda t: shot(t, walker(t)), 9, smoothing_s=5).visits
    assert not watch(lambda t: shot(t, walker(t)), 9, ignore=("RED",)).visits


def test_tracking_goes_on_while_a_slow_fixation_runs():
    may_end, has_begun = threading.Event(), threading.Event()
    model = ColourReader()
    source = filmed(lambda t: shot(t, walker(t + 1.5)), 60, 30)
    with Loop([Camera(model.recognizer(), source)], Budget()) as loop:
        results = iter(loop)
        next(results)
        model.before_fixating = lambda: (has_begun.set(), may_end.wait(20))
        loop.controller.costs.fixations_skipped = lambda _: None
        loop.controller.costs.fixation.mean_ms = 5000
        began = next(result for result in results if has_begun.is_set())
        later = next(result for result in results if result.frame > began.frame + 15)
        assert not later.objects and later.new_fixations == 0
        may_end.set()
        (one,) = next(result.objects for result in results if result.objects)
    assert one.label == "red" and one.box[0] > one.fixations[0][0] + 30


@pytest.mark.parametrize("seed", range(20))
def test_any_footage_gives_boxes_within_the_frame_and_visits_that_run_forwards(seed):
    rng = np.random.default_rng(seed)
    size = rng.choice([1, 3, 40, 320, 900], 2).tolist()
    paths = rng.uniform(-60, 380, (rng.integers(1, 40), 2, 4))
    shapes = rng.integers(2, 120, (len(paths), 2)).tolist()
    colours = rng.integers(256, size=(len(paths), 3)).tolist()
    effects = rng.choice([shake, leaves, lights, noise, infrared], 2)

    def film(t):
        places = ([np.interp(t, [0, 3, 6, 9], axis) for axis in path] for path in paths)
        things = ((c, *at, *shape) for c, at, shape in zip(colours, places, shapes, strict=True))
        return cv2.resize(effects[1](t, effects[0](t, shot(t, *things))), size)

    seen = watch(film, 9, fps=rng.choice([1, 10]).item())
    boxes = [v.box for v in seen.visits] + [o.box for r in seen.results for o in r.objects]
    assert all(0 <= x0 < x1 <= size[0] and 0 <= y0 < y1 <= size[1] for x0, y0, x1, y1 in boxes)
    assert all(v.duration_s >= 0 and v.frames[0] <= v.frames[1] for v in seen.visits)
    assert len({visit.id for visit in seen.visits}) == len(seen.visits)


class Unfamiliar(ColourReader):
    labels = ("robin", "wren", "crow", "jay")

    def run(self, graph, inputs):
        return super().run(graph, inputs) | {"familiarity": np.float32([[0.1]])}


def test_a_visitor_of_no_class_is_an_uncertain_visit_even_with_no_empty_class():
    assert watch(lambda t: shot(t, walker(t)), 10, model=Unfamiliar()).labels == ["uncertain"]
    stops = (2, -30), (4, 150), (24, 150), (26, 330)
    (visit,) = watch(lambda t: shot(t, (RED, path(t, *stops))), 30, 10, Unfamiliar()).visits
    assert visit.duration_s > 22  # standing still, it is not taken for gone


def test_a_later_glance_with_no_fixation_takes_no_name_away():
    def film(s):
        side = path(s, (2, 24), (3, 90))
        return shot(
            s, (RED if s < 2 else (20, 20, 20), path(s, (1, -30), (5, 330)), 40, side, side)
        )

    seen = watch(film, 8, options={"tau": 0})
    assert seen.labels == ["red"] and seen.calls.count("glance") > 2 and "encode" not in seen.calls


@pytest.mark.parametrize("shaken", [Region(0, 0, 160, 120), Region(0, 0, 110, 120)])
def test_a_resident_of_most_of_the_picture_does_not_take_in_all_who_pass(shaken):
    track = Track(shaken, 0, 0.1, Region(0, 0, 160, 120), RED)
    track.is_resident = True
    for step in range(1, 12):
        track.move(Region(8 * step, 20, 8 * step + 70, 110), step / 10, 0.1)
    assert track.has_come and not track.is_resident


def test_passing_over_an_idle_scene_loses_no_visitor(monkeypatch):
    def dart(t):
        return (
            shot(t, (RED, path(t, (3.2, 20), (3.8, 200)), 70, 14, 14)) if 3.2 < t < 3.8 else shot(t)
        )

    usual = watch(dart, 7, 10)
    monkeypatch.setattr(Governor, "is_thrifty", lambda _, camera: camera.watcher.is_tracking)
    monkeypatch.setattr(Governor, "pace", lambda *_: Pace())
    thrifty = watch(dart, 7, 10)
    assert [v.frames for v in thrifty.visits] == [v.frames for v in usual.visits] != []
    assert len(thrifty.results) < 0.7 * len(usual.results)
