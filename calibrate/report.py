"""The report that ends a training run, and the pictures that `eval` shares with it."""

import io
from pathlib import Path

import numpy as np
from rich.console import Console

from foveate.calibrate import evaluation, plots
from foveate.calibrate.evaluation import Evaluation
from foveate.calibrate.tables import evaluation_text
from foveate.edge.images import write_image
from foveate.edge.outputs.drawing import SHEET_TILES, contact_sheet
from foveate.edge.runtime.recognizer import Recognizer
from foveate.models import curves
from foveate.models.backend import torch_recognizer
from foveate.models.folders import Sample
from foveate.models.spec import DESCRIPTION, WEIGHTS
from foveate.models.training import Outcome, Trained

TEXT, CURVE, PICTURES = "report.txt", "curve.png", "fixations.png"
LABELLED, STATIC_FOLDER = "labelled.png", "static"
# What an earlier checkpoint in the same place may have, that the next one might not replace.
OUTDATED = (
    CURVE,
    PICTURES,
    LABELLED,
    f"{STATIC_FOLDER}/{DESCRIPTION}",
    f"{STATIC_FOLDER}/{WEIGHTS}",
)
TOLERATED_POINTS, WORTHWHILE_SPEEDUP = 1.0, 2.0


def adaptive_pays(points_ahead: float, speedup: float) -> bool:
    as_good_and_much_faster = points_ahead >= -TOLERATED_POINTS and speedup >= WORTHWHILE_SPEEDUP
    return as_good_and_much_faster or (points_ahead > TOLERATED_POINTS and speedup >= 1)


def _summary(trained: Trained) -> tuple[Recognizer, Evaluation]:
    recognizer = torch_recognizer(*trained.checkpoint)
    tau = recognizer.table.default_tau
    exits = {t: trained.trace.exits(t) for t in evaluation.listed_taus(recognizer, tau)}
    measured = evaluation.Measured(trained.trace, exits, trained.costs)
    return recognizer, evaluation.summarise(recognizer, measured, tau)


def _verdict(outcome: Outcome, ours: Evaluation, static: Evaluation, out: Path) -> str:
    assert outcome.static is not None
    theirs = outcome.static.trace.correct[:, 0]
    right = outcome.adaptive.trace.correct_at(ours.tau)
    shared = np.s_[: min(len(right), len(theirs))]
    points, interval = curves.paired_difference(right[shared], theirs[shared])
    speedup = static.latency_ms / ours.latency_ms
    advice = "Recommended: this model."
    if not adaptive_pays(points, speedup):
        advice = (
            f"Recommended: the static network, the better buy here. It is {out / STATIC_FOLDER}"
        )
    return (
        f"For comparison, {static.model}: top-1 {static.top1:.1f}%.\n"
        f"This model: {points:+.1f} ± {interval:.1f} points, at an estimated {speedup:.1f}x its "
        f"speed. `foveate bench` measures that.\n{advice}"
    )


def write_pictures(
    recognizer: Recognizer,
    found: Evaluation,
    samples: list[Sample],
    folder: Path,
    static: Evaluation | None = None,
) -> None:
    plots.plot_evaluation(found, folder / CURVE, static)
    spread = samples[:: max(1, len(samples) // SHEET_TILES)]
    photos = (photo for _, photo in evaluation.readable(spread, "Drawing fixations"))
    write_image(folder / PICTURES, contact_sheet(recognizer, photos, found.tau))


def write_report(outcome: Outcome, folder: Path, out: Path, has_labels: bool) -> str:
    """Writes into `folder`, which is about to become `out`. Returns the text."""
    recognizer, ours = _summary(outcome.adaptive)
    static = _summary(outcome.static)[1] if outcome.static else None
    text = io.StringIO()
    console = Console(file=text, width=100, markup=False)
    meaning = "" if has_labels else " Top-1 is agreement with the teacher."
    console.print(f"Measured on {outcome.source}.{meaning}")
    console.print(evaluation_text(ours, simulated=True))
    if static:
        console.print(_verdict(outcome, ours, static, out), soft_wrap=True)
    (folder / TEXT).write_text(text.getvalue(), encoding="utf-8")
    write_pictures(recognizer, ours, outcome.samples, folder, static)
    return text.getvalue()
