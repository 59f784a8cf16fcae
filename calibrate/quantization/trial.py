"""What one graph's lower precision would cost, on the inputs that its step really meets."""

import numpy as np

from foveate.edge.parallel import in_parallel
from foveate.edge.runtime.backends.replay import mismatch
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.steps import (
    ENCODE,
    FEATURES,
    GLANCE,
    Graph,
    Graphs,
    Tensors,
    chained,
    head_name,
)

CONTENDERS = 3  # the classes between which an answer is likely to tip
STRAY_AIM_POINTS = 4.0  # the cost put on a crop that shares nothing with the right one
TEMPERATURES = np.geomspace(1, 4, 15)
RANKING_EXAMPLES = 6


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def points_at_risk(wanted: np.ndarray, found: np.ndarray, top1: float | None) -> np.ndarray:
    """For each image, the accuracy that the error in `found` logits is expected to cost.

    Noise of variance v in a margin loses about v / 4 of the images per unit of margin near zero,
    and so does the divergence between the leading classes. Margins are first narrowed to those of
    a model with this `top1`, since calibration images are often the ones that it was trained on.
    """
    softened = wanted
    for temperature in TEMPERATURES if top1 else ():
        softened = wanted / temperature
        if 100 * np.exp(_log_softmax(softened)).max(1).mean() <= (top1 or 0):
            break
    leading = np.argsort(-wanted, 1)[:, :CONTENDERS]
    share = np.take_along_axis(np.exp(_log_softmax(softened)), leading, 1).sum(1)
    right, noisy = (
        _log_softmax(np.take_along_axis(logits, leading, 1))
        for logits in (softened, softened + found - wanted)
    )
    risks = share * (np.exp(right) * (right - noisy)).sum(1)
    return 100 * np.nan_to_num(risks, nan=1).clip(0, 1)


def stray_points(wanted: np.ndarray, found: np.ndarray, base: np.ndarray) -> float:
    """The cost put on an aim, by how little its crop overlaps the wanted one."""
    aims = wanted[0], found[0]
    sides = [np.minimum(aim[2] * base[0], 1) for aim in aims]
    lows = [aim[:2] * (1 - side) for aim, side in zip(aims, sides, strict=True)]
    both = (np.minimum(lows[0] + sides[0], lows[1] + sides[1]) - np.maximum(*lows)).clip(0).prod()
    overlap = np.nan_to_num(both / (sides[0].prod() + sides[1].prod() - both))
    return STRAY_AIM_POINTS * float(1 - overlap) ** 2


class Trial:
    """Every other graph stays in float, and every crop stays where the float model put it."""

    def __init__(
        self,
        name: str,
        floats: Graphs,
        met: dict[str, list[Tensors]],
        table: TauTable,
        classifier: Graph | None = None,
    ) -> None:
        """`met` holds each graph's inputs from full rollouts, frame by frame."""
        self.name, self._floats, self._classifier = name, floats, classifier
        self.examples = self._judged = met[name]
        self._heads: list[tuple[str, Tensors]] = []
        if name == ENCODE:
            self._pair_with_heads(met)
        self._top1 = table.rows[0 if name == GLANCE else -1].top1 if table.rows else None
        self._wanted = self._outcomes(floats.graphs[name])

    def _pair_with_heads(self, met: dict[str, list[Tensors]]) -> None:
        """Each frame's first fixation, which is by far the commonest, and one later one."""
        frames, steps = len(met[GLANCE]), len(met) - 2
        crops = len(met[ENCODE]) // (frames * steps)  # two, with a detail crop
        later = ((frame, 1 + frame % (steps - 1)) for frame in range(0, frames * (steps > 1), 2))
        pairs = [*((frame, 0) for frame in range(frames)), *later]
        places = [crops * (frame * steps + step) for frame, step in pairs]
        self._judged = [met[ENCODE][place] for place in places]
        details = [met[ENCODE][place + 1] for place in places[::2] if crops > 1]
        self.examples = self._judged + details
        self._heads = [(head_name(step), met[head_name(step)][frame]) for frame, step in pairs]

    def _outcomes(self, graph: Graph) -> list[Tensors]:
        def outcome(index: int) -> Tensors:
            outputs = graph(self._judged[index])
            if self._heads:
                head, inputs = self._heads[index]
                outputs = self._floats.run(head, {**inputs, **outputs})
            return {name: outputs[name] for name in ("logits", "aim") if name in outputs}

        return list(in_parallel(outcome, range(len(self._judged))))

    def points_lost(self, candidate: Graph) -> float:
        found = self._outcomes(chained(candidate, self._classifier))
        before, after = (
            np.concatenate([o["logits"] for o in side]) for side in (self._wanted, found)
        )
        bases = (inputs["base"] for inputs in [i for _, i in self._heads] or self._judged)
        strays = [
            stray_points(right["aim"], ours["aim"], base) if "aim" in right else 0
            for right, ours, base in zip(self._wanted, found, bases, strict=True)
        ]
        return float((points_at_risk(before, after, self._top1) + strays).mean())

    def few(self) -> list[tuple[Tensors, Tensors]]:
        """Enough inputs, with their float outputs, to rank layers by the error that they add."""
        chosen = self.examples[:: max(1, len(self.examples) // RANKING_EXAMPLES)]
        return [(inputs, self._floats.run(self.name, inputs)) for inputs in chosen]

    def noise(self, candidate: Graph, cases: list[tuple[Tensors, Tensors]]) -> float:
        total, step = 0.0, chained(candidate, self._classifier)
        for inputs, wanted in cases:
            found, names = step(inputs), wanted.keys() - {"aim", FEATURES}
            total += sum(mismatch(found[name], wanted[name]) ** 2 for name in sorted(names))
        return min(total, 1e6)
