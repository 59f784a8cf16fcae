"""`eval` and `bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from foveate.cli import options, output
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path

if TYPE_CHECKING:
    from foveate.edge.runtime.recognizer import Recognizer

FOOTPRINT_FRAMES = 8


def _check_plot(path: Path | None) -> None:
    from foveate import library

    if path:
        library.require_train_extra("Plotting")
        from foveate.calibrate import plots

        plots.check_path(path)


def evaluate(
    model: Annotated[str, Argument(help="A bundle, a checkpoint, `default` or `common`.")],
    data: Annotated[Path, Argument(help="Class folders, or a video with known passes.")],
    tau: options.Tau = None,
    threads: options.Threads = 1,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    json: options.Json = False,
    report: Annotated[
        Path | None, Option(help="A folder for the curve, and for pictures of fixations.")
    ] = None,
    passes: Annotated[
        Path | None, Option(help="A video's passes. Default: passes.csv beside it.")
    ] = None,
) -> None:
    """Measure accuracy by step and by tau: foveate eval birds.bundle photos"""
    from foveate import api
    from foveate.calibrate import tables
    from foveate.calibrate.passes import VideoEvaluation

    found = api.evaluate(model, data, tau, report, backend, precision, threads, passes)
    if json:
        output.say_json(found)
    elif isinstance(found, VideoEvaluation):
        output.show(tables.video_evaluation_text(found))
    else:
        output.show(tables.evaluation_text(found))
    if not isinstance(found, VideoEvaluation) and found.unreadable:
        raise Exit(1)


def _baselines(
    names: list[str], ours: "Recognizer", calibration: Path | None, threads: int, on_video: bool
) -> dict[str, "Recognizer"]:
    from foveate import api, library
    from foveate.models import default

    if not names and (on_video or len(ours.label_ids) == default.CLASSES) and library.can_train():
        names = [default.BASELINE]
    if not names:
        output.note("To compare with a static network, add --baseline CHECKPOINT/static.")

    def load(name: str) -> "Recognizer":
        """On the same kind of processor as ours."""
        if Path(name).is_dir() and not library.is_checkpoint(Path(name)):
            return api.load(name, threads, "cpu" if ours.backend == "cpu" else "tensorrt")
        if ours.backend == "cpu":
            return api.load(library.built_bundle(name, calibration), threads)
        library.require_train_extra(f"Compiling `{name}`")
        from foveate.calibrate.torch_trt import compiled_recognizer

        return compiled_recognizer(library.load_checkpoint(name))

    return {name: load(name) for name in names}


def bench(
    bundle: options.Bundle,
    data: Annotated[Path, Argument(help="Class folders, a folder of images, or a video.")],
    baseline: Annotated[
        list[str] | None,
        Option(
            help="A bundle, checkpoint or timm name; repeatable. Default: ViT-S, where it fits."
        ),
    ] = None,
    calibration: Annotated[
        Path | None, Option(help="Other images, on which each baseline's INT8 is tried.")
    ] = None,
    tau: Annotated[list[float] | None, Option(help="Also time this tau; repeatable.")] = None,
    curve: Annotated[
        bool, Option(help="Also time a spread of taus, and judge the stop rule.")
    ] = True,
    threads: options.Threads = 1,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    json: options.Json = False,
    plot: options.Plot = None,
) -> None:
    """Time a bundle beside static networks: foveate bench default photos"""
    from foveate import api, library
    from foveate.calibrate import benchmark, footprint, tables, video_benchmark

    _check_plot(plot)
    compiled = backend.lower() == "tensorrt"
    ours = (api.load_any if compiled else api.load)(bundle, threads, backend, precision)
    taus = list(map(ours.tau_or_default, tau or []))
    workload = benchmark.Workload(data, ours)
    if plot and not workload.labelled:
        raise FoveateError("A plot of accuracy needs labelled images.")
    rivals = _baselines(baseline or [], ours, calibration, threads, data.is_file())
    found = benchmark.benchmark(ours, rivals, workload, taus, curve)
    if data.is_file():
        found.video = video_benchmark.benchmark_video(ours, rivals, data)
    if ours.backend != "torch-tensorrt":
        photos, flags = workload.first(FOOTPRINT_FRAMES), [f"--backend={ours.backend}"]
        flags += [f"--precision={precision}"] if precision else []
        found.footprint = footprint.measure(library.bundle_folder(bundle), flags, ours, photos)
    if json:
        output.say_json(found)
    else:
        output.show(tables.benchmark_text(found))
    if plot:
        from foveate.calibrate import plots

        plots.plot_benchmark(found, user_path(plot))
    if found.unreadable:
        raise Exit(1)


def plot(
    jsonl: Annotated[Path, Argument(help="What `run --jsonl` wrote.")],
    out: Annotated[Path, Option(help="The picture to write.")],
) -> None:
    """Plot a run's budgets, power, latency, tau and fixations over time."""
    from foveate import library

    library.require_train_extra("Plotting")
    from foveate.calibrate import plots

    plots.check_path(out)
    plots.plot_run(jsonl, user_path(out))
