import numpy as np
import pytest

from foveate.edge.backdrop import Backdrop
from foveate.edge.change import Thumbnail
from foveate.edge.records import Guess, Result
from foveate.edge.runtime.geometry import resize
from foveate.edge.sources.frames import Frame
from foveate.edge.visits import Reporting, Visits

LABELS = ["None", "robin", "wren", "crow"]


def watch(script, fps, rng, labels=LABELS, wrong=0.0, false=0.0, **rules):
    """`script` is (class, seconds) pairs. Class 0 is an empty scene, and None a toss-up."""
    visits, events, states = Visits(labels, Reporting(**rules)), [], []
    truths = [index for index, seconds in script for _ in range(round(seconds * fps))]
    for number, truth in enumerate(truths):
        shares = np.array([0.02, 0.45, 0.27, 0.26])
        if truth is not None:
            is_wrong = rng.random() < (wrong if truth else false)
            shares = rng.dirichlet(np.ones(4)) * 0.25
            shares[rng.integers(4) if is_wrong else truth] += 0.75
        top = [Guess(labels[i], int(i), float(shares[i])) for i in np.argsort(-shares)]
        blank = {"fixations": [], "scales": [], "stop_scores": [], "tau": 1, "latency_ms": 1}
        best = {"label": top[0].label, "class_index": top[0].class_index}
        result = Result(
            time=number / fps,
            confidence=top[0].confidence,
            top=top,
            stop_reason="tau",
            **best,
            **blank,
        )
        is_empty = truth == 0 and labels[0] != "None" and result.class_index == 0
        events += visits.see(result, Frame(number, result, 0, number / fps), is_empty, 1 / fps)
        states.append(visits.state)
    return events + visits.finish(), states


@pytest.mark.parametrize("labels", [LABELS, ["feeder", *LABELS[1:]]])
@pytest.mark.parametrize("fps", [2, 30])
def test_a_noisy_visit_is_one_event_at_any_frame_rate(fps, labels):
    named = 0
    for seed in range(50):
        rng = np.random.default_rng(seed)
        (event,), _ = watch([(0, 6), (2, 5), (0, 6)], fps, rng, labels, wrong=0.2, false=0.03)
        assert (event.start, event.end) == pytest.approx((6, 11), abs=2.6)
        named += event.label == event.picture.label == "wren"
    assert named >= 49


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ([(1, 3), (0, 1), (1, 3)], ["robin"]),
        ([(1, 3), (0, 4), (1, 3)], ["robin", "robin"]),
        ([(1, 10), (3, 10)], ["robin", "crow"]),
        ([(0, 3), (1, 0.5), (0, 3)], []),
        ([(0, 3), (None, 5), (0, 3)], ["uncertain"]),
    ],
)
@pytest.mark.parametrize("fps", [2, 30])
def test_what_counts_as_a_visit(script, wanted, fps):
    events, _ = watch(script, fps, np.random.default_rng(0))
    assert [event.label for event in events] == wanted


def test_the_state_is_steady_and_the_snapshot_is_the_surest_frame():
    (event,), states = watch([(0, 2), (1, 5), (0, 3)], 30, np.random.default_rng(0), wrong=0.1)
    changes = [state for state, last in zip(states, ["", *states], strict=False) if state != last]
    assert [state for state in changes if state != "uncertain"] == ["none", "robin", "none"]
    assert len(changes) <= 5 and event.picture.confidence > 0.93
    assert not watch([(1, 5)], 30, np.random.default_rng(0), ignore=("ROBIN",))[0]


def noisy(picture, rng, deviation=4):
    return Thumbnail.of(
        (picture + rng.normal(0, deviation, picture.shape)).clip(0, 255).astype("uint8")
    )


def test_a_black_or_covered_lens_is_empty_but_a_small_bird_in_the_sky_is_not():
    rng, backdrop = np.random.default_rng(0), Backdrop(learn=False)
    finger = np.linspace(60, 200, 640)[None, :, None] * np.ones((480, 1, 1)) * (1, 0.4, 0.3)
    sky = np.full((480, 640, 3), 200.0)
    sky[100:116, 100:116] = 90
    pictures = noisy(0 * sky, rng, 20), noisy(finger, rng), noisy(sky, rng)
    assert [backdrop.is_empty(picture, 0) for picture in pictures] == [True, True, False]


def test_the_backdrop_follows_the_light_and_takes_in_what_stays():
    rng, backdrop = np.random.default_rng(0), Backdrop(learn=True)
    scene = resize(rng.integers(256, size=(12, 16, 3), dtype="uint8"), 320, 240) * 0.6
    assert all(backdrop.is_empty(noisy(scene + s / 2, rng), s) for s in range(100))
    scene[50:90, 50:90] = 0
    seen = [backdrop.is_empty(noisy(scene + 50, rng), s) for s in range(100, 170)]
    assert seen == [False] * 61 + [True] * 9


@pytest.mark.parametrize("fps", [2, 30])
def test_scenery_that_the_model_half_believes_neither_starts_nor_prolongs_a_visit(fps):
    script = [(1, 0.5), (None, 30), (2, 5), (None, 30)]
    (event,), _ = watch(script, fps, np.random.default_rng(0), ["feeder", *LABELS[1:]])
    assert event.label == "wren" and (event.start, event.end) == pytest.approx((30.5, 35.5), abs=3)
