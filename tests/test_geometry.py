import msgspec
import numpy as np
import pytest
from fakes import RedSpotter

from foveate.edge.runtime.geometry import Aim, Box, Geometry, resize

GEOMETRY = Geometry((128, 96), 4, crop_size=64, base_side=0.25, detail_ratio=0.6)


def test_a_box_is_square_and_inside_any_frame():
    rng = np.random.default_rng(0)
    for _ in range(500):
        height, width = rng.integers(1, 2000, 2)
        frame = np.broadcast_to(np.uint8(0), (height, width, 3))
        box = GEOMETRY.place(frame, Aim(*rng.uniform(-0.5, 1.5, 2), rng.uniform(0, 6)))
        for x0, y0, x1, y1 in (box, box.inner(0.6)):
            assert 0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height and x1 - x0 == y1 - y0


def test_u_and_v_share_out_the_room_and_s_sets_the_side():
    frame = np.zeros((400, 1000, 3), np.uint8)
    assert GEOMETRY.place(frame, Aim(0, 1, 1)) == (0, 300, 100, 400)
    assert GEOMETRY.place(frame, Aim(0.5, 0.25, 2)) == (400, 50, 600, 250)
    assert GEOMETRY.place(frame, Aim(1, 0.3, 9)) == (600, 0, 1000, 400)
    assert Box(400, 50, 600, 250).inner(0.6) == (440, 90, 560, 210)


def test_the_glance_keeps_the_sides_of_a_wide_frame():
    frame = np.zeros((1080, 1920, 3), np.uint8)
    frame[:, :60, 0] = frame[:, -60:, 2] = 255
    view = GEOMETRY.view(frame)
    assert view[:, 0, 0].min() > 200 and view[:, -1, 2].min() > 200


@pytest.mark.parametrize("shape", [(1080, 1920), (375, 500), (2161, 3839), (300, 9000)])
def test_shrinking_does_not_alias(shape):
    checkers = (np.indices(shape).sum(0) % 2 * 255).astype(np.uint8)[..., None].repeat(3, 2)
    assert resize(checkers, 112, 112).std() < 8


def test_a_glance_at_a_photographs_centre_aims_within_the_whole():
    model = RedSpotter(geometry=msgspec.structs.replace(RedSpotter().geometry, glance_crop=0.5))
    photo, wide = np.zeros((400, 600, 3), np.uint8), np.zeros((400, 800, 3), np.uint8)
    # It aims at the top left, which in the central 200 px is around (225, 125).
    assert model.recognizer().classify(photo, 1).fixations[:2] == [
        (175, 75, 275, 175),
        (50, 0, 150, 100),
    ]
    assert model.recognizer().classify(wide, 1).fixations[0] == (0, 0, 100, 100)
    assert model.steps().glance(photo).aim[:2] == (0, 0)
