"""From float graphs and images to variants that have passed the gate."""

from typing import NamedTuple

import numpy as np

from foveate.calibrate.export import Exported
from foveate.calibrate.quantization import gate, precision, report, targets
from foveate.calibrate.quantization.precision import Choice, Chooser
from foveate.calibrate.quantization.samples import Samples
from foveate.calibrate.quantization.trial import Trial
from foveate.edge.progress import log
from foveate.edge.runtime.backends.loading import Refitted
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import Graphs, Steps, cumulative_costs
from foveate.models import curves
from foveate.models.curves import Trace
from foveate.models.spec import Spec, WordsShape

# What all graphs may put at risk, as shares of `max_drop`: at first, and if the gate refuses that.
ALLOWANCES = (0.3, 0.1)
NEGLIGIBLE_SHARE, LEAST_SHARE = 0.01, 0.1  # of the work; of the allowance, for any other graph
MAJOR_SHARE = 1 / 3  # of the work. A few layers of a lesser graph would save too little
FEWEST_FIXATIONS = 0.5  # a budget may raise tau, so fixations always count
LEAST_FIT = 0.5  # of the checkpoint's own top-1


class Draft(NamedTuple):
    """A variant that has yet to be written."""

    name: str
    choices: dict[str, Choice]
    table: TauTable
    stops: dict[str, tuple[float, float]]
    inherited: bool
    reserve: bool = False


def open_graphs(choices: dict[str, Choice], exported: Exported) -> Graphs:
    return Graphs({name: exported.step(name, choice.open()) for name, choice in choices.items()})


def _top1(table: TauTable) -> float | None:
    return table.default_row.top1 if table.rows else None


def _shares_of_work(
    geometry: Geometry, table: TauTable, gmacs: dict[str, float]
) -> dict[str, float]:
    """Of a usual frame. Risk is dealt out alike, so that a small saving never costs much."""
    fixations = max(table.default_row.fixations if table.rows else 0, FEWEST_FIXATIONS)

    def work(costs: dict[str, float]) -> float:
        steps = cumulative_costs(geometry, costs)
        return steps[0] + fixations * (steps[-1] - steps[0]) / max(len(steps) - 1, 1)

    return {
        name: work(dict.fromkeys(gmacs, 0.0) | {name: gmacs[name]}) / work(gmacs) for name in gmacs
    }


class Quantizer:
    def __init__(
        self,
        exported: Exported,
        spec: Spec,
        table: TauTable,
        gmacs: dict[str, float],
        samples: Samples,
        target: str,
    ) -> None:
        self._spec, self._table, self._samples, self._target = spec, table, samples, target
        self._gmacs = cumulative_costs(spec.geometry, gmacs)
        self._exported = exported
        floats = Graphs(
            {n: exported.step(n, OrtGraph(path)) for n, path in exported.graphs.items()}
        )
        classifiers = {name: OrtGraph(path) for name, path in exported.classifiers.items()}
        steps = Steps(floats, spec.geometry)
        self._calibrated, met = gate.calibrate(steps, samples.calibration)
        self._shares = shares = _shares_of_work(spec.geometry, table, gmacs)
        self._choosers = {
            name: Chooser(
                path,
                Trial(name, floats, met, table, classifiers.get(name)),
                target == "jetson",
                shares[name] >= MAJOR_SHARE,
            )
            for name, path in exported.graphs.items()
        }
        self._tau = gate.usual_tau(self._calibrated, table)
        self._wanted, self._rollouts = gate.roll_out(
            steps, samples.gate, "Judging float", self._tau
        )
        self._labelled = samples.labelled and self._labels_fit()

    def _labels_fit(self) -> bool:
        """Against labels that the model cannot match, no loss would ever show."""
        top1 = curves.percent(self._wanted.correct_at(self._tau))
        if top1 < LEAST_FIT * (_top1(self._table) or 0):
            log.warning("The float model matches only %.0f%% of the labels: ignoring them.", top1)
            return False
        return True

    def run(self, max_drop: float, gated: bool = True) -> tuple[list[Draft], report.Report]:
        """Unless `gated`, nothing is refused: a baseline stays fast."""
        target, images = self._target, len(self._samples.gate)
        in_float = Draft("float", self._choose(targets.FLOAT, 0), self._table, {}, False)
        before = self._figures(in_float, self._wanted, None)
        drafts, kept, refused = list[Draft](), [], []
        tried = list[dict[str, Choice]]()
        is_hopeless = gated and gate.least_bound(images) > max_drop
        recipes = targets.RECIPES[target] if gated else targets.FOR_BASELINES
        for recipe in () if is_hopeless else recipes:
            for share in ALLOWANCES:
                choices = self._choose(recipe, share * max_drop)
                is_float = all(choice.precision == precision.FLOAT for choice in choices.values())
                if is_float or any(choices == draft.choices for draft in drafts):
                    break
                if choices in tried:
                    continue
                tried.append(choices)
                draft, figures = self._judge(recipe.name, choices)
                assert figures.drop is not None
                if figures.drop.is_within(max_drop) or not gated:
                    drafts.append(draft)
                    kept.append(figures)
                    break
                log.info("%s", report.refusal(figures.name, figures.drop))
                refused.append(figures)
        if target != "cpu" or not drafts:
            drafts.append(in_float._replace(reserve=bool(drafts)))
        facts = self._spec.summary(), target, self._tau, self._labelled
        counts = len(self._samples.calibration), images
        return drafts, report.Report(*facts, *counts, before, kept, refused, max_drop)

    def _choose(self, recipe: targets.Recipe, allowance: float) -> dict[str, Choice]:
        def part(share: float) -> float:
            return allowance * max(share, LEAST_SHARE) if share >= NEGLIGIBLE_SHARE else 0

        return {n: recipe.choose(one, part(self._shares[n])) for n, one in self._choosers.items()}

    def _judge(self, name: str, choices: dict[str, Choice]) -> tuple[Draft, report.Figures]:
        kinds = {choice.precision for choice in choices.values()}
        name = precision.HALF if kinds <= {precision.HALF, precision.FLOAT} else name
        graphs = open_graphs(choices, self._exported)
        geometry, samples = self._spec.geometry, self._samples
        doing, tau = f"Refitting the stop scores of {name}", self._tau
        unfitted, _ = gate.roll_out(Steps(graphs, geometry), samples.calibration, doing)
        stops = gate.stop_lines(self._calibrated, unfitted)
        steps = Steps(Refitted(graphs, stops), geometry)
        wanted = samples.gate, self._rollouts, tau, _top1(self._table)
        found, at_risk = gate.compare(steps, *wanted, f"Judging {name}")
        drop = gate.drop(self._wanted, found, at_risk, tau, self._labelled)
        table = gate.refit_table(self._table, self._wanted, found, self._gmacs, self._labelled)
        draft = Draft(name, choices, table, stops, inherited=not self._labelled)
        return draft, self._figures(draft, found, drop)

    def _figures(self, draft: Draft, trace: Trace, drop: gate.Drop | None) -> report.Figures:
        tau, choices = self._tau, draft.choices
        wanted = self._wanted.answers_at(tau)
        agreement, worst, exits = report.agreement(trace, wanted, tau, self._spec.labels)
        is_in_words = isinstance(self._spec.shape, WordsShape)  # its table never met a true label
        times = {
            graph: precision.milliseconds([choice], self._choosers[graph].trial.examples[0])[0]
            for graph, choice in choices.items()
        }
        return report.Figures(
            draft.name,
            {graph: choice.precision for graph, choice in choices.items()},
            {graph: choice.int8_share for graph, choice in choices.items()},
            sum(len(choice.content) for choice in choices.values()) / 1e6,
            float(np.dot(exits, cumulative_costs(self._spec.geometry, times))),
            None if is_in_words or not draft.table.tested else _top1(draft.table),
            agreement,
            worst,
            exits,
            drop,
        )
