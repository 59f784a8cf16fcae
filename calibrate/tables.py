"""Evaluations and benchmarks as text."""

from collections.abc import Iterable

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from foveate.calibrate.benchmark import Benchmark, Difference, Entry
from foveate.calibrate.evaluation import Evaluation
from foveate.calibrate.passes import VideoEvaluation

LISTED_CLASSES, LISTED_CONFUSIONS = 30, 8


def table(title: str, headers: list[str], rows: Iterable[Iterable[object]]) -> Table:
    """Cells are plain text, so a label is never read as markup."""
    result = Table(
        title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title)
    )
    for index, header in enumerate(headers):
        result.add_column(header, justify="right" if index else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(_cell(value)) for value in row))
    return result


def _cell(value: object) -> str:
    if isinstance(value, Difference):
        return f"{value.points:+.2f} ± {value.interval:.2f}"
    return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)


def classes_text(found: Evaluation) -> Group:
    parts = []
    if found.confusions:
        mixed = ((c.label, c.named, c.images) for c in found.confusions[:LISTED_CONFUSIONS])
        parts.append(table("Commonest confusions", ["labelled", "named", "images"], mixed))
    if len(found.classes) * 3 <= found.images:
        worst = sorted(found.classes, key=lambda entry: entry.top1)[:LISTED_CLASSES]
        rows = ((entry.label, entry.images, f"{entry.top1:.0f}%") for entry in worst)
        parts.append(table("By class, weakest first", ["class", "images", "top-1"], rows))
    if found.unknown:
        title = "Not scored, since the model lacks their class"
        parts.append(
            table(title, ["class", "images"], list(found.unknown.items())[:LISTED_CLASSES])
        )
    return Group(*parts)


def costs_text(found: Evaluation, simulated: bool = False) -> Group:
    time = "est. ms" if simulated else "ms"
    steps = (
        (f"{s.fixations:.0f}", s.top1, s.top5, s.gmacs, s.latency_ms, s.scale) for s in found.steps
    )
    taus = ((t.tau, t.top1, t.top5, t.fixations, t.gmacs, t.latency_ms) for t in found.taus)
    parts: list[Table | Text] = [
        Text(found.model),
        Text(
            f"At tau {found.tau:g}: {found.fixations:.2f} fixations and "
            f"{found.latency_ms:.1f} {time} a frame.\n"
        ),
        table("By step", ["fixations", "top-1", "top-5", "GMACs", time, "mean scale"], steps),
    ]
    if found.areas:
        title = "By tau, with simulated exits" if simulated else "By tau, with exits really taken"
        parts += [
            table(title, ["tau", "top-1", "top-5", "fixations", "GMACs", time], taus),
            table("Mean top-1 over all costs", ["stop rule", "area"], found.areas.items()),
        ]
    return Group(*parts)


def evaluation_text(found: Evaluation) -> Group:
    summary = (
        f"On {found.images} images: top-1 {found.top1:.1f}%, balanced over classes "
        f"{found.balanced:.1f}%, top-5 {found.top5:.1f}%. Always naming the commonest class would "
        f"give {found.majority:.1f}%.\n"
    )
    return Group(Text(summary), classes_text(found), costs_text(found))


def video_evaluation_text(found: VideoEvaluation) -> Group:
    parts: list[Table | Text] = [Text(f"{found.model}, {found.frames} frames\n")]
    if found.missed:
        parts.append(table("Missed", ["kind", "frame"], ((p.kind, p.frame) for p in found.missed)))
    if found.extra:
        rows = ((visit.label, visit.confidence, *(visit.frames or ())) for visit in found.extra)
        parts.append(table("Extra", ["label", "confidence", "first frame", "last frame"], rows))
    summary = (
        f"{found.found} of {found.passes} passes found, with {len(found.extra)} extra visits. "
        f"In all: {len(found.visits)} visits and {found.fixations} fixations."
    )
    return Group(*parts, Text(summary))


def benchmark_text(found: Benchmark) -> Group:
    def ours(entry: Entry) -> list[object]:
        tau = f"{entry.tau:g}{' (default)' if entry.tau == found.default_tau else ''}"
        against = [(f"{c.speedup:.2f}x", c.top1) for c in entry.against.values()][:1]
        return [tau, entry.top1, entry.latency_ms, entry.fixations, entry.gmacs, *sum(against, ())]

    headers = ["tau", "top-1", "ms", "fixations", "GMACs"]
    parts: list[Table | Text] = [
        Text(f"{found.ours[0].name}, {found.frames} frames, {found.threads} thread(s)\n")
    ]
    title = "By tau"
    if found.baselines:
        rows = (
            (entry.name, entry.top1, entry.latency_ms, entry.gmacs) for entry in found.baselines
        )
        parts.append(table("Baselines", ["network", "top-1", "ms", "GMACs"], rows))
        title += f", against {found.baselines[0].name}"
        headers += ["speed", "top-1 (95%)"]
    parts.append(table(title, headers, map(ours, found.ours)))
    if found.cascade:
        steps = ((e.tau, e.top1, e.latency_ms, e.fixations, e.gmacs) for e in found.cascade)
        headers = ["confidence", "top-1", "ms", "share sent on", "GMACs"]
        parts.append(table(f"A cascade of {found.cascade[0].name}", headers, steps))
    if found.stop_rules:
        rules = ((name, rule.area, rule.lead_of_learned) for name, rule in found.stop_rules.items())
        headers = ["stop rule", "area", "lead of learned (95%)"]
        parts.append(table("Mean top-1 over all costs, with simulated exits", headers, rules))
    if video := found.video:
        loop = f"our camera loop, of which networks take {video.network_ms:.2f} ms", video.cpu_ms
        costs = ((r.name, r.cpu_ms, r.calls, f"{r.ratio:.1f}x") for r in video.rivals)
        title = f"CPU time outside decoding, over {video.frames} frames with {video.visits} visits"
        parts.append(table(title, ["", "ms a frame", "calls", "times ours"], [loop, *costs]))
    if cost := found.footprint:
        figures = {
            "first result after start, s": cost.first_result_s,
            "peak resident memory, MB": cost.resident_mb,
            "outside the networks, ms a frame": cost.frame_ms,
            "outside the networks, ms a fixation": cost.fixation_ms,
            "CPU between frames, % of a core": cost.idle_cpu_percent,
        }
        parts.append(table("On 1080p frames", ["", ""], figures.items()))
    return Group(*parts)
