"""From float graphs and images to variants that have passed the gate."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from foveate.calibrate.quantization import gate, precision, report, targets
from foveate.calibrate.quantization.precision import Choice, Chooser
from foveate.calibrate.quantization.samples import Samples
from foveate.calibrate.quantization.trial import Trial
from foveate.edge.images import read_image
from foveate.edge.progress import log, track
from foveate.edge.runtime.backends.loading import Refitted
from foveate.edge.runtime.backends.ort import OrtBackend, OrtGraph
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.steps import Steps, cumulative_costs
from foveate.models import curves
from foveate.models.backend import graph_inputs
from foveate.models.curves import Trace
from foveate.models.spec import Spec

# What each graph may put at risk, as shares of `max_drop`: at first, and if the gate refuses that.
ALLOWANCES = (0.25, 0.08)
LEAST_FIT = 0.5  # of the checkpoint's own top-1


class Draft(NamedTuple):
    """A variant that has yet to be written."""

    name: str
    choices: dict[str, Choice]
    table: TauTable
    stops: dict[str, tuple[float, float]]
    inherited: bool
    reserve: bool = False


def open_graphs(choices: dict[str, Choice]) -> OrtBackend:
    return OrtBackend({name: choice.open() for name, choice in choices.items()})


class Quantizer:
    def __init__(
        self,
        exported: dict[str, Path],
        spec: Spec,
        table: TauTable,
        gmacs: dict[str, float],
        samples: Samples,
        target: str,
    ) -> None:
        self._spec, self._table, self._samples, self._target = spec, table, samples, target
        self._gmacs = cumulative_costs(spec.geometry, gmacs)
        floats = OrtBackend({name: OrtGraph(path) for name, path in exported.items()})
        steps, chosen = Steps(floats, spec.geometry), samples.calibration
        photos = (read_image(s.path) for s in track(chosen, "Calibrating", len(chosen)))
        met = graph_inputs(steps, (spec.geometry.region(p).window(p) for p in photos))
        self._choosers = {
            name: Chooser(path, Trial(name, floats, met, table), target == "jetson")
            for name, path in exported.items()
        }
        self._calibrated = gate.roll_out(steps, chosen, "Reading the float model's stop scores")
        self._wanted = gate.roll_out(steps, samples.gate, "Judging float")
        self._labelled = samples.labelled and self._labels_fit()

    def _labels_fit(self) -> bool:
        """Against labels that the model cannot match, no loss would ever show."""
        top1 = curves.percent(self._wanted.correct_at(self._table.default_tau))
        if self._table.rows and top1 < LEAST_FIT * self._table.default_row.top1:
            log.warning("The float model matches only %.0f%% of the labels: ignoring them.", top1)
            return False
        return True

    def run(self, max_drop: float) -> tuple[list[Draft], report.Report]:
        target = self._target
        before = self._figures("float", self._choose(targets.FLOAT, 0), self._wanted, None)
        drafts, kept, refused = list[Draft](), [], []
        tried = list[dict[str, Choice]]()
        for recipe in targets.RECIPES[target]:
            for share in ALLOWANCES:
                choices = self._choose(recipe, share * max_drop)
                if any(choices == draft.choices for draft in drafts):
                    break
                is_float = all(choice.precision == precision.FLOAT for choice in choices.values())
                if is_float or choices in tried:
                    continue
                tried.append(choices)
                draft, figures = self._judge(recipe.name, choices)
                assert figures.drop is not None
                if not figures.drop.exceeds(max_drop):
                    drafts.append(draft)
                    kept.append(figures)
                    break
                log.warning("%s loses %.1f points: too many.", draft.name, figures.drop.points)
                refused.append(figures)
        if target != "cpu" or not drafts:
            in_float = self._choose(targets.FLOAT, 0)
            drafts.append(Draft("float", in_float, self._table, {}, False, reserve=bool(drafts)))
        counts = map(len, self._samples)
        facts = self._spec.summary(), target, self._table.default_tau, self._labelled
        return drafts, report.Report(*facts, next(counts), next(counts), before, kept, refused)

    def _choose(self, recipe: targets.Recipe, allowance: float) -> dict[str, Choice]:
        return {name: recipe.choose(chooser, allowance) for name, chooser in self._choosers.items()}

    def _judge(self, name: str, choices: dict[str, Choice]) -> tuple[Draft, report.Figures]:
        kinds = {choice.precision for choice in choices.values()}
        name = precision.HALF if kinds <= {precision.HALF, precision.FLOAT} else name
        graphs, geometry, samples = open_graphs(choices), self._spec.geometry, self._samples
        doing = f"Refitting the stop scores of {name}"
        stops = gate.stop_lines(
            self._calibrated, gate.roll_out(Steps(graphs, geometry), samples.calibration, doing)
        )
        steps = Steps(Refitted(graphs, stops), geometry)
        found = gate.roll_out(steps, samples.gate, f"Judging {name}")
        drop = gate.drop(self._wanted, found, self._table.default_tau, self._labelled)
        table = gate.refit_table(self._table, self._wanted, found, self._gmacs, self._labelled)
        draft = Draft(name, choices, table, stops, inherited=not self._labelled)
        return draft, self._figures(name, choices, found, drop)

    def _figures(
        self, name: str, choices: dict[str, Choice], trace: Trace, drop: gate.Drop | None
    ) -> report.Figures:
        tau, wanted = self._table.default_tau, self._wanted
        answers = curves.at(wanted.predictions, wanted.exits(tau))
        truth = wanted.truth if self._labelled else answers
        top1, worst, exits = report.accuracy(trace, truth, tau, self._spec.labels)
        times = {
            graph: precision.milliseconds([choice], self._choosers[graph].trial.examples[0])[0]
            for graph, choice in choices.items()
        }
        return report.Figures(
            name,
            {graph: choice.precision for graph, choice in choices.items()},
            {graph: choice.int8_share for graph, choice in choices.items()},
            sum(len(choice.content) for choice in choices.values()) / 1e6,
            float(np.dot(exits, cumulative_costs(self._spec.geometry, times))),
            top1,
            worst,
            exits,
            drop,
        )
