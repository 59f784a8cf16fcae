"""What a training run's held-out answers allow us to say, in plain words."""

import math
import shlex
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.models import overlap
from foveate.models.dataset import first_few
from foveate.models.grouping import FOLDS
from foveate.models.spec import STATIC_FOLDER
from foveate.models.training import CROSS_VALIDATED, Outcome

PRECISE_POINTS = 6.0  # with a wider interval than this, no single figure is given
TOLERATED_POINTS, WORTHWHILE_SPEEDUP = 1.0, 2.0
# Two like pictures in different folds answer for each other, and so are right or wrong together.
# Where labels mean nothing, that doubles the variance of a cross-validated score.
CHANCE_MARGIN = math.sqrt(2)
NAMED_CLASSES = 10
MUCH_OVERLAP = 1 / 3  # of held-out pictures, whose background was in training


class Estimate(NamedTuple):
    points: float
    interval: float  # half of the 95% one

    @property
    def is_noise(self) -> bool:
        return abs(self.points) <= self.interval

    def __str__(self) -> str:
        low, high = max(self.points - self.interval, 0), min(self.points + self.interval, 100)
        if self.interval > PRECISE_POINTS:
            return f"{low:.0f}% to {high:.0f}%"
        return f"{self.points:.1f}% ± {self.interval:.1f}"


def estimate(values: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    """A mean in points, with a cluster-robust interval: a burst's frames fail together."""
    shares = np.ones(len(values)) if weights is None else weights
    shares, members = shares / shares.sum(), np.unique(groups, return_inverse=True)[1]
    mean, count = float(shares @ values), members.max() + 1
    error = np.linalg.norm(np.bincount(members, shares * (values - mean)))
    students_t = 1.96 + 3.5 / max(count - 1, 1)
    # A few groups that all went well do not show that the next one will.
    return Estimate(100 * mean, 100 * math.hypot(students_t * error, 2 / count))


def adaptive_pays(lead: Estimate, speedup: float) -> bool:
    is_as_good = lead.points >= -TOLERATED_POINTS or lead.is_noise
    is_better = lead.points > 0 and not lead.is_noise
    return (is_as_good and speedup >= WORTHWHILE_SPEEDUP) or is_better


class Judgement:
    def __init__(self, outcome: Outcome) -> None:
        self.outcome, trace = outcome, outcome.adaptive.trace
        self.groups = np.array([outcome.data.groups[sample.path] for sample in outcome.samples])
        self.tau, self._counts = (
            outcome.adaptive.checkpoint.table.default_tau,
            np.bincount(trace.truth),
        )
        self._truth, commonest = trace.truth, self._counts.argmax()
        self.right, self.guessed = trace.correct_at(self.tau), trace.truth == commonest
        self.commonest = outcome.data.labels[commonest]
        self.is_tested = outcome.adaptive.checkpoint.table.tested

    def top1(self, right: np.ndarray) -> Estimate:
        return estimate(right.astype(float), self.groups)

    def balanced(self, right: np.ndarray) -> Estimate:
        return estimate(right.astype(float), self.groups, 1 / self._counts[self._truth])

    def has_learnt(self) -> bool:
        chance = 1 / np.count_nonzero(self._counts)
        leads = (
            self.top1(self.right.astype(float) - self.guessed),
            self.balanced(self.right - chance),
        )
        return any(lead.points > CHANCE_MARGIN * lead.interval for lead in leads)

    def verdict(self, data: Path, out: Path, speedup: float, has_labels: bool) -> list[str]:
        does = (
            "names new pictures rightly"
            if has_labels
            else "agrees with its teacher on new pictures"
        )
        top1, quoted = self.top1(self.right), shlex.quote(str(out))
        if not self.is_tested:
            return [
                "Verdict: these pictures cannot tell how good the model is. Most classes have too "
                "few, or have all of theirs from one burst, video or place, so a model that only "
                "learnt the background would score as well as a good one.",
                "Next: add pictures from other times and places and train again, or test on some:",
                f"  foveate eval {quoted} NEW_PICTURES",
            ]
        if not self.has_learnt():
            return [
                f"Verdict: the model is no better than guessing, within noise. It {does} in {top1} "
                f"of cases, and always saying {self.commonest!r} would in "
                f"{100 * self.guessed.mean():.0f}%.",
                "Next: check the labels on the page of mistakes, add pictures or --boxes, and "
                "train again.",
            ]
        said = f"Verdict: the model {does} in {top1} of cases."
        if top1.interval > PRECISE_POINTS:
            said = (
                f"Verdict: these pictures cannot tell the accuracy within {PRECISE_POINTS:.0f} "
                f"points, because they are only {len(set(self.groups.tolist()))} independent "
                f"bursts, places or photos. The model {does} in {top1} of cases."
            )
        if (familiar := self._familiar_share()) >= MUCH_OVERLAP:
            said = (
                "Verdict: these pictures cannot tell the accuracy at another place, because about "
                f"{familiar:.0%} of those held out show a background that training pictures show "
                f"too. Before these same backgrounds, the model {does} in {top1} of cases."
            )
        advice, chosen = self._comparison(out, speedup)
        words = "foveate", "quantize", str(chosen), "--data", str(data), "--out", f"{out}.bundle"
        return [
            said,
            *advice,
            "Next, with --target pi or jetson for a board:",
            f"  {shlex.join(words)}",
        ]

    def _familiar_share(self) -> float:
        data = self.outcome.data
        folds = {sample.path: fold for sample, fold in zip(data.samples, data.folds, strict=True)}
        scored = [(sample.path, folds.get(sample.path, -1)) for sample in self.outcome.samples]
        return overlap.familiar_share(scored, list(folds.items()))

    def _comparison(self, out: Path, speedup: float) -> tuple[list[str], Path]:
        if not (static := self.outcome.static):
            return [], out
        lead = self.top1(self.right.astype(float) - static.trace.correct[:, 0])
        better = "better" if lead.points > 0 else "worse"
        said = (
            "as accurate, within noise"
            if lead.is_noise
            else f"{abs(lead.points):.0f} points {better}"
        )
        facts = (
            f"Beside a static network it is {said} ({lead.points:+.1f} ± {lead.interval:.1f}), at "
            f"an estimated {speedup:.1f} times the speed."
        )
        if adaptive_pays(lead, speedup):
            return [f"Recommended: this model. {facts}"], out
        return [
            f"Recommended: the static network, and not this model. {facts}"
        ], out / STATIC_FOLDER

    def method(self) -> str:
        data, count = self.outcome.data, len(self.groups)
        said = f"Measured on {count} {self.outcome.source}."
        if data.evidence and len(set(self.groups.tolist())) < count:
            said += (
                f" By {' and '.join(data.evidence)} they form {len(set(self.groups.tolist()))} "
                "groups, and each was scored by a model that had seen none of it."
            )
        if self.outcome.source == CROSS_VALIDATED:
            said += " The final model learnt from all of them, and may do a little better."
        return said

    def findings(self) -> list[str]:
        data = self.outcome.data
        sizes = Counter(sample.label for sample in data.samples)
        names = [
            f"{data.labels[label]} ({sizes[label]} picture{'s' * (sizes[label] > 1)})"
            for label in sorted(label for label in data.unjudged if label is not None)
        ]
        unjudged = (
            f"Trained but not judged, with under {FOLDS} pictures or nearly all from one burst or "
            f"place: {first_few(names, NAMED_CLASSES)}."
        )
        return [*[unjudged] * bool(names), *data.notes]
