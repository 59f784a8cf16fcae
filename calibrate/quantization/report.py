"""What quantizing changed: each variant beside the float model, on images held out for that."""

from collections.abc import Iterator

import msgspec
import numpy as np
from rich.console import Group
from rich.text import Text

from foveate.calibrate.quantization.gate import Drop, least_bound
from foveate.calibrate.tables import table
from foveate.models import curves
from foveate.models.curves import Trace

FILE = "report.json"
FEWEST_OF_A_CLASS = 5


class Figures(msgspec.Struct):
    name: str
    precisions: dict[str, str]  # of each graph
    int8_shares: dict[str, float]  # of its large layers' multiply-adds
    size_mb: float
    latency_ms: float  # in the graphs, on one thread of this machine's CPU
    top1: float | None  # from the tau table. These images may have been trained on
    agreement: float  # with the float model's answers
    worst_class: tuple[str, float, int] | None  # its label, agreement and images
    exits: list[float]  # the share of frames that stop after 0, 1, ... fixations
    drop: Drop | None  # None for the float model


class Report(msgspec.Struct):
    model: str
    target: str
    tau: float  # at which these images take as many fixations as new ones do by default
    labelled: bool
    calibration_images: int
    gate_images: int
    before: Figures
    after: list[Figures]
    refused: list[Figures]
    max_drop: float


def refusal(name: str, drop: Drop) -> str:
    return (
        f"Refused: {name}, which lost {drop.points:.1f} points here, "
        f"and may lose up to {drop.bound:.1f}."
    )


def agreement(
    trace: Trace, wanted: np.ndarray, tau: float, labels: list[str]
) -> tuple[float, tuple[str, float, int] | None, list[float]]:
    exits = trace.exits(tau)
    right = curves.at(trace.predictions, exits) == wanted
    counts, hits = np.bincount(wanted), np.bincount(wanted, right)
    classes = [
        (labels[index], float(100 * hits[index] / count), int(count))
        for index, count in enumerate(counts)
        if count >= FEWEST_OF_A_CLASS
    ]
    shares = np.bincount(exits, minlength=trace.predictions.shape[1]) / len(exits)
    return curves.percent(right), min(classes, key=lambda c: c[1], default=None), shares.tolist()


def _rows(report: Report, columns: list[Figures]) -> Iterator[list[object]]:
    def precision(figures: Figures, graph: str) -> str:
        share = figures.int8_shares[graph]
        return figures.precisions[graph] + (f" {share:.0%}" if share else "")

    def worst(figures: Figures) -> str:
        return "{} {:.0f}% of {}".format(*figures.worst_class) if figures.worst_class else "too few"

    for graph in report.before.precisions:
        yield [graph, *(precision(figures, graph) for figures in columns)]
    yield ["size, MB", *(figures.size_mb for figures in columns)]
    yield ["ms a frame on this CPU", *(figures.latency_ms for figures in columns)]
    if report.before.top1 is not None:
        yield ["top-1, by the checkpoint's report", *(figures.top1 for figures in columns)]
    yield ["agreement with float", *(figures.agreement for figures in columns)]
    drops = [figures.drop for figures in columns]
    yield ["points lost here", *(d and f"{d.points:.2f} ± {1.96 * d.error:.2f}" for d in drops)]
    yield ["expected to lose", *(d and f"{d.expected:.2f}, at most {d.bound:.2f}" for d in drops)]
    yield ["worst class", *map(worst, columns)]
    yield ["exits by step, %", *(" ".join(f"{100 * s:.0f}" for s in f.exits) for f in columns)]


def report_text(report: Report) -> Group:
    columns = [report.before, *(figures for figures in report.after if figures.drop)]
    lines = [
        f"On {report.gate_images} images, at tau {report.tau:g}, where they take the usual number "
        f"of fixations. {report.calibration_images} others were used to calibrate."
    ]
    if not report.labelled:
        lines.append(
            "Without labels, points are lost in agreement where the float model is confident, "
            "and the bundle's accuracy figures are inherited from the checkpoint."
        )
    lines += [refusal(figures.name, figures.drop) for figures in report.refused if figures.drop]
    if not report.after and (report.refused or least_bound(report.gate_images) > report.max_drop):
        lines.append(
            "The bundle stays in float, which is slower: these images do not show that a lower "
            f"precision keeps within --max-drop {report.max_drop:g}. Give a few hundred images, "
            "which need no labels, or raise that."
        )
    elif report.after and report.target != "cpu":
        lines.append("The board times these precisions and uses the fastest. Float is its reserve.")
    title = f"{report.model}, for {report.target}"
    rows = table(title, ["", *(figures.name for figures in columns)], _rows(report, columns))
    return Group(rows, *map(Text, lines))
