"""One training run, from a request to trained models with their held-out results."""

from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from accelerate import Accelerator

from foveate.edge.errors import FoveateError
from foveate.edge.files import checksum
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.steps import cumulative_costs
from foveate.models import checkpoint, curves, dataset, default, hub, stopping
from foveate.models.backend import graph_costs
from foveate.models.cache import Cache
from foveate.models.checkpoint import Checkpoint
from foveate.models.contract import StepModel
from foveate.models.curves import Trace
from foveate.models.edge_preset import frozen, tuning
from foveate.models.folders import Sample
from foveate.models.paper_preset import stages
from foveate.models.paper_preset.model import WARM_START, PaperModel, published_geometry
from foveate.models.paper_preset.recipes import recipe_named
from foveate.models.request import Request
from foveate.models.spec import WEIGHTS, EdgeShape, PaperShape, Spec
from foveate.models.stopping import Rollouts
from foveate.models.targets import Targets, Teacher

GLANCE_ENCODER = default.GLANCE_ENCODER
FOCUS_ENCODER = "vit_small_patch14_dinov2.lvd142m"
EDGE_EPOCHS = 12
# How many times cheaper than the static network the default tau is: the first where that
# keeps most of the model's lead over it, else the second. Both allow for the estimate's error.
AMBITIOUS_SPEEDUP, MODEST_SPEEDUP = 3.3, 2.1
KEPT_LEAD = 2 / 3
CROSS_VALIDATED = "training images, out of fold"


class Trained(NamedTuple):
    checkpoint: Checkpoint
    trace: Trace  # on images that the classifiers did not train on
    costs: list[float]  # estimated milliseconds of stopping at each step


class Outcome(NamedTuple):
    adaptive: Trained
    static: Trained | None
    samples: list[Sample]  # that the traces begin with
    source: str  # what those images are


def step_costs(model: StepModel) -> tuple[list[float], list[float]]:
    """GMACs and estimated milliseconds of stopping at each step."""
    gmacs, milliseconds = (cumulative_costs(model.spec.geometry, c) for c in graph_costs(model))
    return gmacs, milliseconds


def finish(
    model: StepModel, rollouts: Rollouts, source: str, budgets: dict[float, float]
) -> Trained:
    """`budgets` maps estimated costs to the top-1 that makes each enough; the last always is."""
    trace = rollouts.trace(getattr(model, "stops", None))
    gmacs, costs = step_costs(model)
    rows, tau = curves.tau_rows(trace, gmacs), 1.0
    for budget, enough in budgets.items() if model.spec.switches.early_exit else ():
        affordable = [r.tau for r in rows if curves.mean_cost(costs, trace.exits(r.tau)) <= budget]
        tau = min(max(affordable, default=0.0), TauTable(1.0, rows, source).cheapest_of_the_best())
        if curves.percent(trace.correct_at(tau)) > enough:
            break
    table = TauTable(tau, rows, f"{len(trace.truth)} {source}")
    return Trained(Checkpoint(model, table), trace, costs)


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


def train(request: Request, accelerator: Accelerator) -> Outcome:
    for name in filter(None, (request.glance_encoder, request.focus_encoder)):
        hub.configuration(name)
    teacher = load_teacher(request.teacher) if request.teacher else None
    if request.use_labels:
        data = dataset.labelled(request.data, request.seed, scratch=request.work_folder)
    else:
        assert teacher is not None
        names = teacher.model.spec.labels, teacher.model.spec.label_ids
        data = dataset.unlabelled(request.data, request.work_folder, request.seed, *names)
    on_gpu = accelerator.device.type == "cuda"
    fine_tune = request.preset == "paper" or (
        on_gpu if request.fine_tune is None else request.fine_tune
    )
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
    rollouts = stages.fit(model.to(targets.cache.device), recipe, targets, held_out, start)
    source = "held-out images"
    return Outcome(finish(model, rollouts, source, {torch.inf: 0}), None, data.validation, source)


def _edge_shape(request: Request, data: dataset.Dataset) -> EdgeShape:
    chosen = request.glance_encoder or request.focus_encoder
    if not chosen and data.label_ids == hub.class_names(GLANCE_ENCODER)[1]:
        return default.SHAPE  # a few hundred images cannot teach a thousand classes anew
    return EdgeShape(
        request.glance_encoder or GLANCE_ENCODER, request.focus_encoder or FOCUS_ENCODER
    )


def _train_edge(
    request: Request, targets: Targets, held_out: Targets | None, fine_tune: bool
) -> Outcome:
    data, epochs = targets.cache.data, request.epochs or EDGE_EPOCHS
    fitted = frozen.fit(_edge_shape(request, data), request.switches, targets, epochs)
    source = CROSS_VALIDATED
    if fine_tune:
        assert held_out is not None
        fitted = tuning.fine_tune(fitted, targets, held_out, epochs, request.batch_size)
        source = "held-out images"
    static = finish(fitted.static, fitted.static_rollouts, source, {})
    cost, top1 = static.costs[0], curves.percent(static.trace.correct)
    lead = 100 * fitted.rollouts.trace(None).correct.mean(0).max() - top1
    budgets = {
        cost / AMBITIOUS_SPEEDUP: top1 + max(1, KEPT_LEAD * lead),
        cost / MODEST_SPEEDUP: 0.0,
    }
    adaptive = finish(fitted.model, fitted.rollouts, source, budgets)
    if held_out is None:
        return Outcome(adaptive, static, data.samples, source)
    if fine_tune:
        return Outcome(adaptive, static, data.validation, source)

    def validated(trained: Trained) -> Trained:
        model = trained.checkpoint.model
        rollouts = stopping.held_out_rollouts(model, held_out, (fitted.version, model.spec))
        return trained._replace(trace=rollouts.trace(getattr(model, "stops", None)))

    return Outcome(validated(adaptive), validated(static), data.validation, "validation images")
