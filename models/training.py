"""One training run, from a request to trained models with their held-out results."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from accelerate import Accelerator

from foveate.edge.errors import BundleError, FoveateError
from foveate.edge.files import checksum
from foveate.edge.progress import log
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.steps import cumulative_costs
from foveate.models import checkpoint, curves, dataset, default, hub, stopping
from foveate.models.backend import graph_costs
from foveate.models.cache import Cache
from foveate.models.checkpoint import Checkpoint
from foveate.models.contract import StepModel, weights_checksum
from foveate.models.curves import Trace
from foveate.models.default_tau import default_tau
from foveate.models.edge_preset import frozen, refitting, tuning
from foveate.models.edge_preset.examples import (
    MOST_EXAMPLES,
    Encoders,
    Examples,
    Record,
    pictures_of,
)
from foveate.models.folders import Sample
from foveate.models.paper_preset import stages
from foveate.models.paper_preset.model import WARM_START, PaperModel, published_geometry
from foveate.models.paper_preset.recipes import recipe_named
from foveate.models.request import Request
from foveate.models.spec import EXAMPLES, STATIC_FOLDER, WEIGHTS, PaperShape, Spec
from foveate.models.targets import Targets, Teacher

GLANCE_ENCODER = default.GLANCE_ENCODER
FOCUS_ENCODER = "vit_small_patch14_dinov2.lvd142m"
EDGE_EPOCHS = 12
# How many times cheaper than the static network the default tau is: the first where that
# keeps most of the model's lead over it, else the second. Both allow for the estimate's error,
# since new pictures may take a quarter more fixations.
AMBITIOUS_SPEEDUP, MODEST_SPEEDUP = 4.3, 2.5
KEPT_LEAD = 2 / 3
CROSS_VALIDATED, HELD_OUT = "training images, out of fold", "held-out images"


class Trained(NamedTuple):
    checkpoint: Checkpoint
    trace: Trace  # on images that it did not train on
    costs: list[float]  # estimated milliseconds of stopping at each step
    gmacs: list[float]


class Earlier(NamedTuple):
    """The model before a refit, on the same images."""

    trace: Trace
    is_changed: np.ndarray
    changes: str


class Outcome(NamedTuple):
    adaptive: Trained
    static: Trained | None
    samples: list[Sample]  # of the traces
    source: str  # what those images are
    data: dataset.Dataset
    examples: Examples | None = None
    earlier: Earlier | None = None  # after a refit


def step_costs(model: StepModel) -> tuple[list[float], list[float]]:
    """GMACs and estimated milliseconds of stopping at each step."""
    gmacs, milliseconds = (cumulative_costs(model.spec.geometry, c) for c in graph_costs(model))
    return gmacs, milliseconds


def finish(
    model: StepModel, trace: Trace, source: str, budgets: dict[float, float], tested: bool = True
) -> Trained:
    """`budgets` maps estimated costs to the top-1 that makes each enough; the last always is."""
    gmacs, costs = step_costs(model)
    tau = default_tau(trace, costs, budgets) if model.spec.switches.early_exit else 1.0
    table = TauTable(tau, curves.tau_rows(trace, gmacs), f"{len(trace.truth)} {source}", tested)
    return Trained(Checkpoint(model, table), trace, costs, gmacs)


def _judged(samples: list[Sample], data: dataset.Dataset) -> tuple[np.ndarray, bool]:
    """The rows whose held-out answers mean something. If those are few, all rows and False."""
    rows = [row for row, sample in enumerate(samples) if sample.label not in data.unjudged]
    classes = {samples[row].label for row in rows}
    if 2 * len(rows) >= len(samples) and (len(classes) > 1 or None in classes):
        return np.array(rows), True
    return np.arange(len(samples)), False


def load_teacher(name: str) -> Teacher:
    if Path(name).exists():
        return Teacher(checkpoint.load(Path(name)).model, checksum(Path(name) / WEIGHTS))
    try:
        hub.configuration(name)
    except FoveateError:
        raise FoveateError(
            f"The teacher {name!r} is neither a checkpoint nor a timm model."
        ) from None
    model = checkpoint.timm_classifier(name)
    # A teacher must see all that its student can be asked about.
    whole = msgspec.structs.replace(model.spec.geometry, photo_crop=None)
    model.spec = msgspec.structs.replace(model.spec, geometry=whole)
    return Teacher(model, name)


def _earlier(request: Request, fine_tune: bool, accelerator: Accelerator) -> Examples | None:
    folder = Path(request.earlier or request.out)
    is_kept = all((folder / name).is_file() for name in (EXAMPLES, Path(STATIC_FOLDER, WEIGHTS)))
    is_frozen = not (fine_tune or request.teacher or request.afresh)
    if is_kept and is_frozen and accelerator.num_processes == 1:
        return Examples.load(folder)
    if request.earlier:
        log.info("Training afresh: only `edge` models on labels and frozen encoders are refitted.")
    return None


def _refit(request: Request, earlier: Examples, data: dataset.Dataset) -> Outcome | None:
    folder, changes = Path(request.earlier or request.out), refitting.changes(earlier, data)
    if not changes and folder.resolve() == request.out.resolve():
        return None
    encoders = Encoders(folder)
    if encoders.frozen_weights != earlier.record.frozen_weights:
        raise BundleError(f"{folder / EXAMPLES} belongs to another model. Train with --afresh.")
    data = replace(data, unjudged=data.unjudged_by_folds)
    found = refitting.refit(earlier, data, encoders)
    encoders.forget()
    rows, tested = _judged(data.samples[: len(found.trace.truth)], data)

    def trained(old: Checkpoint, trace: Trace, gmacs: list[float]) -> Trained:
        source, trace = f"{len(rows)} {CROSS_VALIDATED}", trace.take(rows)
        table = TauTable(old.table.default_tau, curves.tau_rows(trace, gmacs), source, tested)
        return Trained(Checkpoint(old.model, table), trace, [], gmacs)

    return Outcome(
        trained(encoders.adaptive, found.trace, earlier.record.gmacs[0]),
        trained(encoders.static, found.static_trace, earlier.record.gmacs[1]),
        [data.samples[row] for row in rows],
        CROSS_VALIDATED,
        data,
        found.examples,
        Earlier(found.earlier_trace.take(rows), found.is_changed[rows], changes or "as before"),
    )


def train(request: Request, accelerator: Accelerator) -> Outcome | None:
    """None where the checkpoint at `out` has already been trained on just this."""
    on_gpu = accelerator.device.type == "cuda"
    fine_tune = request.preset == "paper" or (
        on_gpu if request.fine_tune is None else request.fine_tune
    )
    earlier = _earlier(request, fine_tune, accelerator)
    for name in filter(None, (request.glance_encoder, request.focus_encoder)):
        hub.configuration(name)
    teacher = load_teacher(request.teacher) if request.teacher else None
    if request.use_labels:
        data = dataset.labelled(
            request.data,
            request.seed,
            scratch=request.work_folder,
            boxes=Path(request.boxes) if request.boxes else None,
            subfolders=request.subfolders,
            recalled=earlier.facts() if earlier else {},
        )
    else:
        assert teacher is not None
        names = teacher.model.spec.labels, teacher.model.spec.label_ids
        data = dataset.unlabelled(request.data, request.work_folder, request.seed, *names)
    if earlier:
        if not (obstacle := refitting.obstacle(earlier, data, request.method)):
            return _refit(request, earlier, data)
        log.info("Training afresh, since %s.", obstacle)
    data = data.with_validation() if fine_tune else data
    cache = Cache(request.work_folder, data, request.seed, accelerator)
    targets = Targets(cache, teacher)
    held_out = Targets(cache.for_validation(), teacher) if data.validation else None
    torch.manual_seed(request.seed)
    if request.preset == "paper":
        assert held_out is not None
        return _train_paper(request, targets, held_out, on_gpu)
    return _train_edge(request, targets, held_out, fine_tune)


def _train_paper(request: Request, targets: Targets, held_out: Targets, on_gpu: bool) -> Outcome:
    data, switches = targets.cache.data, request.switches
    recipe = recipe_named(request.recipe or ("fine-grained" if on_gpu else "short"))
    recipe = recipe._replace(batch=request.batch_size or recipe.batch)
    if request.epochs:
        exit_epochs = max(1, round(request.epochs * recipe.exit_epochs / recipe.epochs))
        recipe = recipe._replace(epochs=request.epochs, exit_epochs=exit_epochs)
    shape = PaperShape(attention_heads=6 if recipe.warm_start else 8)
    model = PaperModel(
        Spec(shape, data.labels, published_geometry(switches), switches, data.label_ids)
    )
    start = request.focus_encoder or WARM_START
    if recipe.warm_start:
        model.warm_start(start)
    trace = stages.fit(model.to(targets.cache.device), recipe, targets, held_out, start)
    rows, tested = _judged(data.validation[: len(trace.truth)], data)
    trained = finish(model, trace.take(rows), HELD_OUT, {torch.inf: 0}, tested)
    return Outcome(trained, None, [data.validation[row] for row in rows], HELD_OUT, data)


def _encoders(request: Request, data: dataset.Dataset) -> frozen.Encoders:
    chosen = request.glance_encoder or request.focus_encoder
    if not chosen and data.label_ids == hub.class_names(GLANCE_ENCODER)[1]:
        # A few hundred images cannot teach a thousand classes anew.
        return frozen.Encoders(GLANCE_ENCODER, default.FOCUS_ENCODER, "pretrained")
    names = request.glance_encoder or GLANCE_ENCODER, request.focus_encoder or FOCUS_ENCODER
    return frozen.Encoders(*names, may_swap=not chosen)


def _train_edge(
    request: Request, targets: Targets, held_out: Targets | None, fine_tune: bool
) -> Outcome:
    data, epochs = targets.cache.data, request.epochs or EDGE_EPOCHS
    fitted = frozen.fit(_encoders(request, data), request.switches, targets, epochs)
    source, samples = CROSS_VALIDATED, data.samples
    if fine_tune:
        assert held_out is not None
        fitted = tuning.fine_tune(fitted, targets, held_out, epochs, request.batch_size)
        source, samples = HELD_OUT, data.validation
    samples = samples[: min(len(fitted.trace.truth), len(fitted.static_trace.truth))]
    rows, tested = _judged(samples, data)
    static = finish(fitted.static, fitted.static_trace.take(rows), source, {}, tested)
    cost, top1, trace = (
        static.costs[0],
        curves.percent(static.trace.correct),
        fitted.trace.take(rows),
    )
    lead = 100 * trace.correct.mean(0).max() - top1
    budgets = {
        cost / AMBITIOUS_SPEEDUP: top1 + max(1, KEPT_LEAD * lead),
        cost / MODEST_SPEEDUP: 0.0,
    }
    adaptive = finish(fitted.model, trace, source, {} if fitted.is_thorough else budgets, tested)
    examples = None
    if fitted.examples and len(data.samples) <= MOST_EXAMPLES:
        (columns, penalties), (pictures, thumbnails) = fitted.examples(), pictures_of(data)
        weights, gmacs = weights_checksum(fitted.model, True), (adaptive.gmacs, static.gmacs)
        record = Record(request.method, weights, data.labels, penalties, gmacs, pictures)
        examples = Examples(record, columns | {"thumbnail": thumbnails})
    if held_out is None or fine_tune:
        return Outcome(adaptive, static, [samples[row] for row in rows], source, data, examples)

    def validated(model: StepModel) -> Trace:
        rollouts = stopping.held_out_rollouts(model, held_out, (fitted.version, model.spec))
        return rollouts.trace(getattr(model, "stops", None))

    ours, theirs = validated(fitted.model), validated(fitted.static)
    count = len(ours.truth)  # the static network's are never fewer
    adaptive, static = (
        adaptive._replace(trace=ours),
        static._replace(trace=theirs.take(np.arange(count))),
    )
    return Outcome(adaptive, static, data.validation[:count], "validation images", data, examples)
