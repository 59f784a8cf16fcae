"""The model's looks at one frame: at the whole of it, and at what has changed in it."""

from typing import NamedTuple

import numpy as np

from foveate.edge.images import Image
from foveate.edge.lazy_images import AnyImage
from foveate.edge.runtime.geometry import Aim, Box
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.runtime.steps import ENCODE, FEATURES, Backend, Steps, Tensors, observe
from foveate.models.sorting.change import Shares

LEAST_TAU = 0.9


class Look(NamedTuple):
    probabilities: np.ndarray  # they add up to the familiarity
    features: np.ndarray  # of unit length; by these `review` finds look-alikes


class _KeepingFeatures:
    def __init__(self, backend: Backend) -> None:
        self._backend, self.features = backend, list[np.ndarray]()

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        outputs = self._backend.run(graph, inputs)
        if graph == ENCODE:
            found = np.asarray(outputs.get(FEATURES, outputs["tokens"]))
            self.features.append(found.reshape(-1, found.shape[-1]).mean(0))
        return outputs


def _look(recognizer: Recognizer, picture: AnyImage, aim: Aim | None = None) -> Look:
    """Always with a fixation, since the focus encoder is the better judge."""
    backend = _KeepingFeatures(recognizer.steps.backend)
    steps = Steps(backend, recognizer.steps.geometry)
    belief = steps.glance(picture)
    if steps.geometry.max_fixations:
        belief = steps.fixate(picture, belief, aim)
    belief, _ = observe(steps, picture, belief, max(recognizer.table.default_tau, LEAST_TAU))
    of_glance = np.ravel(belief.outputs.get(FEATURES, belief.outputs["logits"]))
    features = np.mean(backend.features or [of_glance], axis=0)
    return Look(belief.probabilities, features / (np.linalg.norm(features) + 1e-9))


def at_whole(recognizer: Recognizer, frame: Image) -> Look:
    return _look(recognizer, recognizer.steps.geometry.region(frame).window(frame))


def in_pixels(box: Shares, frame: Image) -> Box:
    return Box(*np.rint(np.multiply(box, frame.shape[1::-1] * 2)).astype(int).tolist())


def at_object(recognizer: Recognizer, frame: Image, box: Box) -> Look:
    """In the window that the camera loop would give it."""
    geometry = recognizer.steps.geometry
    window = geometry.window(frame, box)
    return _look(recognizer, geometry.show(frame, window)[0], geometry.aim_at(window, box))
