"""The report that ends a training run, and the pictures that `eval` shares with it."""

import io
from pathlib import Path

from rich.console import Console

from foveate.calibrate import evaluation, mistakes, plots, tables
from foveate.calibrate.evaluation import Evaluation, Measured
from foveate.calibrate.verdict import Judgement
from foveate.edge.images import write_image
from foveate.edge.outputs.drawing import SHEET_TILES, contact_sheet
from foveate.edge.progress import printable
from foveate.edge.runtime.recognizer import Recognizer
from foveate.models.backend import torch_recognizer
from foveate.models.folders import Sample
from foveate.models.request import Request
from foveate.models.spec import DESCRIPTION, EXAMPLES, STATIC_FOLDER, WEIGHTS
from foveate.models.training import Outcome, Trained

TEXT, CURVE, PICTURES, MISTAKES = "report.txt", "curve.png", "fixations.png", "mistakes.html"
LABELLED = "labelled.png"
# What an earlier checkpoint in the same place may have, that the next one might not replace.
OUTDATED = (
    CURVE,
    PICTURES,
    MISTAKES,
    LABELLED,
    EXAMPLES,
    f"{STATIC_FOLDER}/{DESCRIPTION}",
    f"{STATIC_FOLDER}/{WEIGHTS}",
)


class Writer:
    def __init__(self) -> None:
        self._text = io.StringIO()
        self._console = Console(
            file=self._text, width=100, markup=False, emoji=False, highlight=False
        )
        self.show = self._console.print

    def say(self, *lines: str) -> None:
        for line in lines:
            self.show(printable(line), soft_wrap=line.startswith(" "))  # a command stays whole
        self.show()

    def save(self, folder: Path) -> str:
        content = "".join(
            f"{line.rstrip()}\n" for line in self._text.getvalue().strip().splitlines()
        )
        (folder / TEXT).write_text(content, encoding="utf-8")
        return content


def _summary(trained: Trained, samples: list[Sample]) -> tuple[Recognizer, Measured, Evaluation]:
    recognizer = torch_recognizer(*trained.checkpoint)
    tau = recognizer.table.default_tau
    exits = {t: trained.trace.exits(t) for t in evaluation.listed_taus(recognizer, tau)}
    measured = Measured(samples, trained.trace, exits, trained.costs)
    return recognizer, measured, evaluation.summarise(recognizer, measured, tau)


def _write_fixations(
    recognizer: Recognizer, samples: list[Sample], tau: float, folder: Path
) -> None:
    spread = samples[:: max(1, len(samples) // SHEET_TILES)]
    photos = (photo for _, photo in evaluation.readable(spread, "Drawing fixations"))
    write_image(folder / PICTURES, contact_sheet(recognizer, photos, tau))


def write_pictures(
    recognizer: Recognizer,
    measured: Measured,
    found: Evaluation,
    folder: Path,
    static: Evaluation | None = None,
) -> None:
    samples, names = measured.samples, (recognizer.labels, recognizer.steps.geometry)
    plots.plot_evaluation(found, folder / CURVE, static)
    _write_fixations(recognizer, samples, found.tau, folder)
    mistakes.write_page(folder / MISTAKES, measured.trace, found.tau, samples, *names)


def write_report(outcome: Outcome, request: Request, folder: Path) -> str:
    """Writes into `folder`, which is about to become the checkpoint's. Returns the text."""
    recognizer, measured, ours = _summary(outcome.adaptive, outcome.samples)
    static = _summary(outcome.static, outcome.samples)[2] if outcome.static else None
    judged, report = Judgement(outcome), Writer()
    speedup = static.latency_ms / ours.latency_ms if static else 1
    report.say(*judged.verdict(request.data, request.out, speedup, request.use_labels))
    if findings := judged.findings():
        report.say(*findings)
    if judged.is_tested:
        answers = {"this model": judged.right}
        if outcome.static:
            answers["static network"] = outcome.static.trace.correct[:, 0]
        rows = [
            (n, str(judged.top1(right)), str(judged.balanced(right)))
            for n, right in answers.items()
        ]
        guess = f"{ours.majority:.1f}%", f"{100 / len(ours.classes):.1f}%"
        rows.append((f"always {judged.commonest!r}", *guess))
        title = "Accuracy" if request.use_labels else "Accuracy, as agreement with the teacher"
        report.show(tables.table(title, ["", "top-1", "balanced over classes"], rows))
        report.say(judged.method())
        report.show(tables.classes_text(ours))
        report.say(f"To see its mistakes, open {request.out / MISTAKES}")
        report.show(tables.costs_text(ours, simulated=True))
        write_pictures(recognizer, measured, ours, folder, static)
    else:
        _write_fixations(recognizer, outcome.samples, ours.tau, folder)
    return report.save(folder)
