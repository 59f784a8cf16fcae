"""The tau that a model ships with."""

from collections.abc import Sequence

import numpy as np

from foveate.edge.runtime.bundle import NEGLIGIBLE_POINTS
from foveate.models import curves
from foveate.models.curves import TAUS, Trace

# A class is harmed if early exits lose it so many of its pictures, and such a share of them.
HARMFUL_COUNT, HARMFUL_SHARE = 3, 0.15
HIGHEST = 0.95  # beyond it a look is expected to add under a point, and any lead is noise


def default_tau(trace: Trace, costs: Sequence[float], budgets: dict[float, float]) -> float:
    """The lowest that loses almost nothing, or else keeps a budget, and that harms no class.

    `budgets` maps costs to the top-1 that makes each enough; the last always is. With none,
    there is no speed to defend, and noise in the trace is no reason to give up a look.
    """
    if not budgets:
        return HIGHEST
    right = np.array([trace.correct_at(tau) for tau in TAUS])
    top1 = 100 * right.mean(1)
    merit = (top1 + [curves.balanced(flags, trace.truth) for flags in right]) / 2
    peak = int(merit[: TAUS.index(HIGHEST) + 1].argmax())
    best = chosen = int(np.argmax(merit >= merit[peak] - NEGLIGIBLE_POINTS))
    spent = np.array([curves.mean_cost(costs, trace.exits(tau)) for tau in TAUS])
    for budget, enough in budgets.items():
        if spent[0] <= budget:
            chosen = min(int((spent <= budget).sum()) - 1, best)
            if top1[chosen] > enough:
                break
    hits = np.array([np.bincount(trace.truth, flags) for flags in right])
    harmful = np.maximum(HARMFUL_COUNT, HARMFUL_SHARE * np.bincount(trace.truth))
    is_harmless = (hits[best] - hits < harmful).all(1)
    return TAUS[chosen + int(is_harmless[chosen:].argmax())]
