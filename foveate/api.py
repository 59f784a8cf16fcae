"""The public functions. The commands are thin wrappers around them."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveate import library
from foveate.curating import sort
from foveate.edge.control.budget import Budget
from foveate.edge.documents import atomic_folder, check_replaceable
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path
from foveate.edge.outputs.settings import Outputs
from foveate.edge.progress import log
from foveate.edge.records import Event, Result
from foveate.edge.runtime import bundle
from foveate.edge.runtime.backends.loading import check_backend
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.frames import Framing
from foveate.edge.tracking.visits import Reporting
from foveate.models.request import Request, check_seed
from foveate.models.spec import DESCRIPTION, STATIC_FOLDER
from foveate.models.words.vocabulary import class_names
from foveate.running import CameraSettings, Location, run

if TYPE_CHECKING:
    from foveate.calibrate.evaluation import Evaluation
    from foveate.calibrate.passes import VideoEvaluation
    from foveate.calibrate.quantization.report import Report
    from foveate.calibrate.refreshing import Refreshed

__all__ = [
    "Budget",
    "CameraSettings",
    "Event",
    "Framing",
    "Outputs",
    "Recognizer",
    "Reporting",
    "Result",
    "run",
    "sort",
]


def load(
    model: Location = library.DEFAULT,
    threads: int = 1,
    backend: str = "auto",
    precision: str | None = None,
) -> Recognizer:
    """Open a bundle. For `default`, `common` or a checkpoint in words, one is built once."""
    return Recognizer.from_bundle(library.bundle_folder(model), threads, backend, precision)


def load_any(
    model: Location, threads: int = 1, backend: str = "auto", precision: str | None = None
) -> Recognizer:
    """Like `load`, but a checkpoint runs too: in torch, or compiled by torch-tensorrt."""
    compiled = check_backend(backend) == "tensorrt"
    folder = library.checkpoint_folder(model) if compiled else Path(model)
    if not library.is_checkpoint(folder):
        return load(model, threads, backend, precision)
    if precision:
        raise FoveateError(f"Only a bundle has precisions to choose from, and {model} is none.")
    library.require_train_extra("Running a checkpoint")
    from foveate.calibrate.torch_trt import compiled_recognizer
    from foveate.models import checkpoint
    from foveate.models.backend import torch_recognizer

    loaded = checkpoint.load(folder)
    return compiled_recognizer(loaded) if compiled else torch_recognizer(*loaded)


def evaluate(
    model: Location,
    data: Location,
    tau: float | None = None,
    report: Location | None = None,
    backend: str = "auto",
    precision: str | None = None,
    threads: int = 1,
    passes: Location | None = None,
) -> "Evaluation | VideoEvaluation":
    """Measure a bundle or checkpoint on labelled images, or on a video with known `passes`.

    `report` is a folder for pictures.
    """
    if Path(data).is_file() or passes:
        from foveate.calibrate.passes import evaluate_video

        if not Path(data).is_file():
            raise FoveateError(f"--passes goes with a video, and {data} is none.")
        as_it_runs = model if check_backend(backend) == "tensorrt" else library.bundle_folder(model)
        recognizer = load_any(as_it_runs, threads, backend, precision)
        return evaluate_video(
            recognizer,
            Path(data),
            Path(passes) if passes else None,
            tau,
            user_path(report) if report else None,
        )
    from foveate.calibrate import evaluation
    from foveate.models.labelling import evaluation_samples

    if report:
        library.require_train_extra("Plotting")
    if (
        library.is_checkpoint(Path(model))
        and check_backend(backend) != "tensorrt"
        and not precision
    ):
        model = library.quickest_in_float(Path(model), Path(data))
    recognizer = load_any(model, 1, backend, precision)
    tau = recognizer.tau_or_default(tau)
    samples, unknown = evaluation_samples(Path(data), recognizer.labels, recognizer.label_ids)
    measured = evaluation.measure(recognizer, samples, tau, threads)
    found = evaluation.summarise(recognizer, measured, tau, len(samples) - len(measured.samples))
    found.unknown = unknown
    if report:
        from foveate.calibrate.report import write_pictures

        write_pictures(recognizer, measured, found, user_path(report))
    return found


def quantize(
    model: Location,
    data: Location | None,
    out: Location,
    target: str = "cpu",
    max_drop: float = library.MAX_DROP,
    afresh: bool = False,
) -> "Report | Refreshed":
    """Bundle a checkpoint, `default` or `common` in the lowest precision that suits `data`.

    If `out` holds the checkpoint's bundle from before a refit, its encoders are kept.
    """
    if not 0 <= max_drop <= 100:
        raise FoveateError(f"The largest drop must be 0 to 100 points, not {max_drop}.")
    if (target := target.lower()) not in bundle.TARGETS:
        raise FoveateError(
            f"There is no target {target!r}. Choose from {', '.join(bundle.TARGETS)}."
        )
    check_replaceable(user_path(out), bundle.MANIFEST)
    library.require_train_extra("Quantizing")
    from foveate.calibrate import refreshing
    from foveate.calibrate.bundling import describe, write_bundle
    from foveate.models import checkpoint

    loaded = checkpoint.load(library.checkpoint_folder(model))
    manifest, out = describe(loaded.model, target), user_path(out)
    if not afresh and (earlier := refreshing.reusable(out, manifest, max_drop)):
        return refreshing.refresh(loaded, manifest, earlier, out)
    return write_bundle(loaded, user_path(data) if data else None, out, target, max_drop)


def distill(
    images: Location | None = None,
    teacher: Location | None = None,
    out: Location | None = None,
    classes: str | Sequence[str] | None = None,
    **options: Any,
) -> str:
    """Make a checkpoint without labels, and return its report.

    With `classes`, it names those, and any `images` or video teach it that site. With a
    `teacher`, it is a student of that, and takes the options of `train`.
    """
    if out is None:
        raise FoveateError("Say where the checkpoint is to go, with `out`.")
    if classes is None:
        if images is None or teacher is None:
            raise FoveateError(
                'Distilling needs a teacher and images, or names, as in --classes "person, fox".'
            )
        return train(images, out, teacher=teacher, use_labels=False, **options)
    seed = check_seed(options.pop("seed", 0))
    if given := [
        name for name, value in {"teacher": teacher, **options}.items() if value is not None
    ]:
        raise FoveateError(f"--{given[0].replace('_', '-')} does not go with --classes.")
    labels = class_names(classes)
    if images is not None and not Path(images).exists():
        raise FoveateError(f"{images} does not exist.")
    check_replaceable(user_path(out), DESCRIPTION)
    library.require_train_extra("Distilling")
    from foveate.calibrate.words import write_checkpoint

    return write_checkpoint(labels, None if images is None else Path(images), user_path(out), seed)


def train(data: Location, out: Location, teacher: Location | None = None, **options: Any) -> str:
    """Train a checkpoint into `out`, and return its report. For the options, see `Request`.

    If `out` was trained on most of the same pictures, only its classifiers are fitted again.
    """
    name = str(library.checkpoint_folder(teacher)) if teacher else None
    request = Request(Path(data), user_path(out), teacher=name, **options)
    check_replaceable(request.out, DESCRIPTION)
    library.require_train_extra("Training")
    from foveate.calibrate import comparison, report
    from foveate.models import checkpoint, machine, training

    accelerator = machine.accelerator()
    log.disabled = not accelerator.is_main_process
    outcome = training.train(request, accelerator)
    accelerator.wait_for_everyone()
    if not accelerator.is_main_process:
        return ""
    if outcome is None:
        log.info("%s is already trained on these pictures. --afresh trains it again.", request.out)
        return (request.out / report.TEXT).read_text(encoding="utf-8")
    with atomic_folder(request.out, DESCRIPTION, report.OUTDATED) as folder:
        checkpoint.save(outcome.adaptive.checkpoint, folder)
        if outcome.static:
            checkpoint.save(outcome.static.checkpoint, folder / STATIC_FOLDER)
        if outcome.examples:
            outcome.examples.save(folder)
        write = comparison.write_comparison if outcome.earlier else report.write_report
        text = write(outcome, request, folder)
    if request.cache is None and request.work_folder.exists():
        shutil.rmtree(request.work_folder)
    return text
