import cv2
import numpy as np
import torch
from test_geometry import GEOMETRY

from foveate.models.rollout import DeviceFrames, HostFrames


def test_the_torch_twin_cuts_the_same_crops():
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 255, (6, 18, 32, 3), dtype=np.uint8)
    frames = [cv2.resize(picture, (640, 360), interpolation=cv2.INTER_CUBIC) for picture in coarse]
    host = HostFrames(frames, GEOMETRY, torch.device("cpu"))
    twin = DeviceFrames(torch.from_numpy(np.stack(frames)), host.base, GEOMETRY)
    aims = torch.tensor(np.c_[rng.random((6, 2)), [0.4, 0.7, 1, 2, 3, 5]], dtype=torch.float32)
    wanted, found = host.fixate(aims), twin.fixate(aims)
    assert (wanted.box - found.box).abs().max() < 1 / 360
    pairs = (wanted.crop, found.crop), (wanted.detail, found.detail), (host.view(), twin.view())
    for ours, theirs in pairs:
        assert (ours - theirs).abs().mean() < 5  # of 255, from rounding boxes to pixels
