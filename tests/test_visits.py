import itertools

import numpy as np
import pytest

from foveate import FoveateError
from foveate.edge.runtime.geometry import Box
from foveate.edge.tracking.subjects import View
from foveate.edge.tracking.visits import NOTHING, Moment, Naming, Reporting
from foveate.edge.tracking.whole_frame import SceneVisits

LABELS = ["None", "robin", "wren", "crow"]


def watch(script, fps, rng, labels=LABELS, wrong=0.0, false=0.0, **rules):
    """`script` is (class, seconds) pairs. Class 0 is an empty scene, and None a toss-up."""
    reporting, events, states = Reporting(**rules), [], []
    naming, visits = (
        Naming(labels, {}, reporting),
        SceneVisits(reporting, map(str, itertools.count())),
    )
    truths = [index for index, seconds in script for _ in range(round(seconds * fps))]
    for number, truth in enumerate(truths):
        shares = np.array([0.02, 0.45, 0.27, 0.26])
        if truth is not None:
            is_wrong = rng.random() < (wrong if truth else false)
            shares = rng.dirichlet(np.ones(4)) * 0.25
            shares[rng.integers(4) if is_wrong else truth] += 0.75
        name, now, box = (
            naming(shares),
            Moment(number, number / fps, number / fps, None),
            Box(0, 0, 1, 1),
        )
        if truth == 0 and shares.argmax() == 0:
            name = NOTHING
        events += visits.see(name, View(name, box, box, (0, 0)), now, 1 / fps)
        states.append(visits.state)
    return [visit.event("camera") for visit in events + visits.finish()], states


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


@pytest.mark.parametrize(
    ("probabilities", "label", "is_visitor"),
    [
        ([0.1, 0.7, 0.2, 0], "car", True),
        ([0.1, 0.45, 0.45, 0], "vehicle", True),
        ([0.1, 0.45, 0, 0.45], "uncertain", True),
        ([0.45, 0.3, 0, 0.25], "uncertain", False),
        ([0.6, 0.2, 0.2, 0], "none", False),
    ],
)
def test_doubt_within_a_group_takes_the_groups_name(probabilities, label, is_visitor):
    naming = Naming(["none", "car", "truck", "cat"], {"vehicle": [1, 2]}, Reporting())
    name = naming(np.array(probabilities))
    assert (name.label, name.is_visitor) == (label, is_visitor)


def test_a_group_can_be_ignored_but_an_unknown_label_cannot():
    model = ["none", "car", "truck"], {"vehicle": [1, 2]}
    assert Naming(*model, Reporting(ignore=("Vehicle",)))(np.array([0, 1, 0])).label == "none"
    with pytest.raises(FoveateError, match="no label 'bus'"):
        Naming(*model, Reporting(ignore=("bus",)))


@pytest.mark.parametrize("fps", [2, 30])
def test_scenery_that_the_model_half_believes_neither_starts_nor_prolongs_a_visit(fps):
    script = [(1, 0.5), (None, 30), (2, 5), (None, 30)]
    (event,), _ = watch(script, fps, np.random.default_rng(0), ["feeder", *LABELS[1:]])
    assert event.label == "wren" and (event.start, event.end) == pytest.approx((30.5, 35.5), abs=3)
