import cv2
import numpy as np
import pytest
from fakes import RedSpotter

from foveate.edge.scene import Scene

SURE = (0.9,) * 4
RNG = np.random.default_rng(0)
GROUND = cv2.resize(RNG.integers(80, 140, (9, 16, 3), dtype=np.uint8), (640, 360))


def shot(*red_corners, ground=GROUND):
    frame = cv2.add(ground, RNG.integers(0, 8, ground.shape, dtype=np.uint8))
    for x, y in red_corners:
        frame[y : y + 30, x : x + 30] = (255, 0, 0)
    return frame


def play(model, frames, cap=4, reuse=True, tau=0.7):
    scene = Scene(model.steps(), reuse)

    def veto(taken):
        return "budget" if taken >= cap else None

    return [scene.see(frame, number / 10, tau, veto) for number, frame in enumerate(frames)]


def reds(seen):
    return [int(one.belief.probabilities.argmax()) for one in seen]


def test_a_still_noisy_scene_is_paid_for_once_until_its_recheck():
    seen = play(RedSpotter(), [shot() for _ in range(45)])
    assert [number for number, one in enumerate(seen) if not one.reused] == [0, 30]


def test_without_reuse_every_frame_is_glanced_at():
    assert not any(one.reused for one in play(RedSpotter(), [shot()] * 3, reuse=False))


@pytest.mark.parametrize("other", [GROUND[::-1].copy(), GROUND[:200], GROUND // 4])
def test_another_scene_discards_the_answer_at_once(other):
    seen = play(RedSpotter(), [shot((10, 10)), shot((10, 10)), shot(ground=other)])
    assert reds(seen) == [1, 1, 0]


def test_a_slow_fade_is_noticed():
    frames = [cv2.add(GROUND, np.full_like(GROUND, 2 * level)) for level in range(20)]
    assert sum(not one.reused for one in play(RedSpotter(), frames)) >= 3


def test_a_small_arrival_is_looked_at_kept_while_it_sits_and_dropped_when_it_leaves():
    visit = [shot((500, 250)) for _ in range(80)]
    seen = play(RedSpotter(SURE), [shot()] * 5 + visit + [shot()] * 5)
    assert reds(seen) == [0] * 5 + [1] * 80 + [0] * 5
    assert sum(not one.reused for one in seen) < 8


def test_an_arrival_elsewhere_does_not_lose_the_first():
    moth = shot((500, 250))
    moth[100:130, 200:230] = 255
    assert (
        reds(play(RedSpotter(SURE), [shot(), *[shot((500, 250))] * 15, *[moth] * 40]))
        == [0] + [1] * 55
    )


def test_a_tight_cap_reaches_the_full_answer_over_frames_and_keeps_it_through_a_recheck():
    seen = play(RedSpotter(), [shot((175, 20)) for _ in range(45)], cap=1)
    assert [(len(one.belief.boxes), one.reason) for one in seen[:4]] == [
        (1, "budget"),
        (2, "budget"),
        (3, "tau"),
        (3, "tau"),
    ]
    assert reds(seen) == [0] * 2 + [1] * 43
    assert sum(one.glance_ms is not None for one in seen) == 2
    assert max(len(one.fixations_ms) for one in seen) == 1
