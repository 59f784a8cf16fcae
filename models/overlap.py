"""Whether held-out pictures show backgrounds that training pictures show too.

Grouping compares whole views. This matches local features, and so also finds a background after a
pan or a zoom, or where no grouping could keep it apart.
"""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from foveate.edge.images import read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.runtime.geometry import shrunk

ASKED, COMPARED = 40, 300  # pictures
SIDE, KEYPOINTS, INFO_BAR = 480, 300, 0.07
CANDIDATES, MOST_BITS, LEAST_INLIERS = 3, 48, 15
Features = tuple[np.ndarray, np.ndarray]  # places and ORB descriptors


def _features(path: Path) -> Features:
    grey = cv2.cvtColor(shrunk(read_image(path), SIDE), cv2.COLOR_RGB2GRAY)
    bar = round(INFO_BAR * len(grey))
    keypoints, descriptors = cv2.ORB.create(KEYPOINTS).detectAndCompute(
        grey[bar : len(grey) - bar], None
    )
    if not keypoints:
        return np.empty((0, 2), np.float32), np.empty((0, 32), np.uint8)
    return np.array([keypoint.pt for keypoint in keypoints], np.float32), descriptors


def _is_same_scene(one: Features, other: Features) -> bool:
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(one[1], other[1])
    close = np.array([(p.queryIdx, p.trainIdx) for p in pairs if p.distance <= MOST_BITS])
    if len(close) < LEAST_INLIERS:
        return False
    _, inliers = cv2.estimateAffinePartial2D(one[0][close[:, 0]], other[0][close[:, 1]])
    return inliers is not None and int(inliers.sum()) >= LEAST_INLIERS


def familiar_share(
    held_out: Sequence[tuple[Path, int]], trained: Sequence[tuple[Path, int]]
) -> float:
    """Of some of the `held_out`, those with a part of a picture of another fold in `trained`."""
    asked, compared = held_out[:ASKED], trained[:COMPARED]
    paths = list({path: None for path, _ in (*asked, *compared)})
    known = dict(zip(paths, in_parallel(_features, paths), strict=True))

    def is_familiar(picture: tuple[Path, int]) -> bool:
        own = known[picture[0]]
        others = [
            known[path] for path, fold in compared if fold != picture[1] and len(known[path][0])
        ]
        if not others or len(own[0]) < LEAST_INLIERS:
            return False
        matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
        matcher.add([descriptors for _, descriptors in others])
        votes = np.bincount([pair.imgIdx for pair in matcher.match(own[1])])
        return any(_is_same_scene(own, others[best]) for best in np.argsort(-votes)[:CANDIDATES])

    return float(np.mean(list(map(is_familiar, asked))))
