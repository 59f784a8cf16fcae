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


def _rivals(
    names: list[str], cascade: list[str], ours: "Recognizer", on_video: bool
) -> tuple[list[str], list[str]]:
    from foveate import library
    from foveate.models import default

    if len(set(cascade)) != len(cascade) or len(cascade) not in (0, 2):
        raise FoveateError("Give --cascade twice: for the small network, and then the large one.")
    is_imagenet = len(ours.label_ids) == default.CLASSES
    if not (names or cascade) and (on_video or is_imagenet) and library.can_train():
        names = [default.BASELINE]
        cascade = [] if on_video else [default.GLANCE_ENCODER, default.FOCUS_ENCODER]
    if not (names or cascade):
        output.note("To compare with a static network, add --baseline CHECKPOINT/static.")
    return list(dict.fromkeys([*names, *cascade])), cascade


def _baselines(
    names: list[str], ours: "Recognizer", calibration: Path | None, threads: int
) -> dict[str, "Recognizer"]:
    from foveate import api, library
    from foveate.edge.runtime.bundle import open_bundle

    def load(name: str) -> dict[str, "Recognizer"]:
        """On the same kind of processor as ours."""
        if Path(name).is_dir() and not library.is_checkpoint(Path(name)):
            return {name: api.load(name, threads, "cpu" if ours.backend == "cpu" else "tensorrt")}
        if ours.backend == "cpu":
            folder = library.built_bundle(name, calibration)
            kinds = [variant.name for variant in open_bundle(folder).manifest.variants]
            titles = [name, *(f"{name} ({kind})" for kind in kinds[1:])]
            return {
                t: api.load(folder, threads, "cpu", k) for t, k in zip(titles, kinds, strict=True)
            }
        library.require_train_extra(f"Compiling `{name}`")
        from foveate.calibrate.torch_trt import compiled_recognizer

        return {name: compiled_recognizer(library.load_checkpoint(name))}

    return {title: one for name in names for title, one in load(name).items()}


def bench(
    bundle: options.Bundle,
    data: Annotated[Path, Argument(help="Class folders, a folder of images, or a video.")],
    baseline: Annotated[
        list[str] | None,
        Option(
            help="A bundle, checkpoint or timm name; repeatable. Default: ViT-S, where it fits."
        ),
    ] = None,
    cascade: Annotated[
        list[str] | None,
        Option(help="Twice: a small baseline, then a large one for where that is unsure."),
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
    names, stages = _rivals(baseline or [], cascade or [], ours, data.is_file())
    rivals = _baselines(names, ours, calibration, threads)
    found = benchmark.benchmark(ours, rivals, workload, taus, curve, stages)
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
