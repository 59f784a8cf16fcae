"""Plots of accuracy against cost, and of a run over time."""

import re
from array import array
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from foveate.calibrate.benchmark import Benchmark
from foveate.calibrate.evaluation import Evaluation
from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_file
from foveate.edge.records import FrameResult

OURS, OTHERS, BUDGET = "#0b6bcb", "#555555", "#c2410c"
SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
MOST_POINTS = 600


def check_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise FoveateError(f"A plot's name must end in {', '.join(SUFFIXES)}, unlike {path}.")


def _save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    with atomic_file(path) as scratch:
        figure.savefig(scratch, dpi=110)


def _point(axes: Axes, name: str, x: float, y: float, colour: str, above: bool = False) -> None:
    axes.plot(x, y, "s", color=colour)
    offset, side = ((-6, 5), "right") if above else ((6, -9), "left")
    style = {"color": colour, "fontsize": 9, "ha": side, "parse_math": False}
    axes.annotate(name, (x, y), offset, textcoords="offset points", **style)  # type: ignore[arg-type]


def _accuracy_axes(cost: str) -> tuple[Figure, Axes]:
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=cost, ylabel="top-1, %")
    return figure, axes


def plot_benchmark(found: Benchmark, path: Path) -> None:
    figure, axes = _accuracy_axes(f"mean latency, ms ({found.threads} thread)")
    top1 = np.array([entry.top1 for entry in found.ours])
    axes.plot([e.latency_ms for e in found.ours], top1, "o-", color=OURS, label="foveate, by tau")
    for entry in (*found.ours, *found.baselines):
        assert entry.top1 is not None
        if entry.tau is None:
            _point(
                axes,
                re.sub(r"\.\S+", "", entry.name) or entry.name,
                entry.latency_ms,
                entry.top1,
                OTHERS,
            )
        elif entry.tau == found.default_tau:
            _point(axes, "default tau", entry.latency_ms, entry.top1, OURS, above=True)
    if found.cascade:
        costs, right = np.array([(entry.latency_ms, entry.top1) for entry in found.cascade]).T
        axes.plot(costs, right, ".--", color=BUDGET, label="cascade, by confidence")
    axes.plot([], [], "s", color=OTHERS, label="static networks")
    axes.set_xscale("log")
    axes.margins(x=0.12)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left", frameon=False)
    _save(figure, path)


def plot_evaluation(found: Evaluation, path: Path, static: Evaluation | None = None) -> None:
    figure, axes = _accuracy_axes("GMACs a frame")
    for rows, name, style, colour in (
        (found.steps, "fixed steps", "o--", OTHERS),
        (found.taus, "exits, by tau", "o-", OURS),
    ):
        axes.plot([r.gmacs for r in rows], [r.top1 for r in rows], style, color=colour, label=name)
    _point(axes, f"tau {found.tau:g}", found.gmacs, found.top1, OURS, above=True)
    if static:
        _point(axes, "static", static.gmacs, static.top1, BUDGET)
    axes.legend(loc="lower right", frameon=False)
    _save(figure, path)


def _run_columns(jsonl: Path) -> np.ndarray:
    """Time, then each panel's value and budget. A missing budget is NaN."""
    decoder, columns = msgspec.json.Decoder(FrameResult), array("d")
    with jsonl.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                r = decoder.decode(line)
            except (msgspec.DecodeError, UnicodeError) as error:
                # A run that was killed, or is still going, may end in half a line.
                if not line.strip() or (columns and not line.endswith(b"\n")):
                    continue
                raise FoveateError(f"{jsonl}, line {number}, is not from `run`: {error}") from None
            limits = r.budget.power_w or np.nan, r.budget.latency_ms or np.nan
            measured = r.power_source == "measured"
            columns.extend(
                (r.time, measured, *limits, r.power_w, r.latency_ms, r.tau, r.new_fixations)
            )
    if not columns:
        raise FoveateError(f"{jsonl} has no results.")
    return np.frombuffer(columns).reshape(-1, 8).T


def plot_run(jsonl: Path, path: Path) -> None:
    times, measured, power_limit, latency_limit, *values = _run_columns(jsonl)
    seconds = times - times.min()
    window_s = max(1, seconds.max() / MOST_POINTS)
    _, bins = np.unique(seconds // window_s, return_inverse=True)

    def means(column: np.ndarray) -> np.ndarray:
        return np.bincount(bins, column) / np.bincount(bins)

    source = "measured" if measured.mean() > 0.95 else "estimated"
    names = f"power, W\n({source})", "latency, ms", "tau", "fixations\na frame"
    figure = Figure((8, 6), layout="constrained")
    panels = figure.subplots(len(names), sharex=True)
    for axes, name, column in zip(panels, names, values, strict=True):
        axes.plot(means(seconds), means(column), color=OURS)
        axes.set_ylabel(name)
    for axes, limit in zip(panels, (power_limit, latency_limit), strict=False):
        if not np.isnan(limit).all():
            axes.plot(seconds, limit, "--", color=BUDGET, label="budget")
            axes.legend(frameon=False)
    panels[-1].set_xlabel(f"seconds (means over {window_s:.2g} s)")
    _save(figure, path)
