"""Trains the `edge` preset with frozen encoders, on cached features."""

from collections.abc import Callable
from typing import NamedTuple

from foveate.edge.errors import FoveateError
from foveate.edge.progress import log
from foveate.models import curves
from foveate.models.cache import Columns, Table, concatenate
from foveate.models.curves import Trace
from foveate.models.edge_preset import (
    combining,
    fixating,
    folds,
    glancing,
    layout,
    locating,
    planning,
    static,
)
from foveate.models.edge_preset.layout import Layout
from foveate.models.edge_preset.model import EdgeModel, StaticModel
from foveate.models.edge_preset.ridge import Penalties, Ridge
from foveate.models.spec import Classifier, Switches
from foveate.models.targets import Targets

POOR_TOP1 = 70.0  # below which the thorough layout is tried
WORTHWHILE_POINTS = 3.0  # that it must gain
ROUNDS = 3  # of fitting, between which the subjects are found anew


class Encoders(NamedTuple):
    glance: str
    focus: str
    classifier: Classifier = "fitted"
    may_swap: bool = True  # either may do the other's work, unless the user chose them


class Fitted(NamedTuple):
    """Both models, with their held-out answers on the same images."""

    model: EdgeModel
    trace: Trace
    static: StaticModel
    static_trace: Trace
    version: str
    is_thorough: bool  # chosen for accuracy, at any cost
    examples: Callable[[], tuple[Columns, Penalties]] | None  # for a refit, while they hold


class _Adaptive(NamedTuple):
    model: EdgeModel
    trace: Trace
    version: str
    read: Callable[[int], Columns]  # a chunk of its examples
    classifiers: tuple[list[Ridge], list[Ridge]]  # of the glance and the crops


def _fit_layout(
    plan: Layout,
    subjects: Table,
    encoders: Encoders,
    switches: Switches,
    targets: Targets,
    epochs: int,
) -> _Adaptive:
    cache, data = targets.cache, targets.cache.data
    spec = layout.spec_of(plan, data, switches, encoders.classifier, targets.empty)
    model = EdgeModel(spec, pretrained=True).to(cache.device).eval()
    log.info("Training %s", spec.summary())
    # Reading every crop again is only affordable with a small encoder.
    can_improve = (
        plan.subject_side and model.focus.is_small and 2 * len(data.subjects) < len(data.samples)
    )
    for rounds_left in reversed(range(ROUNDS if can_improve else 1)):
        glances = glancing.fit_glance(model, plan, subjects, targets, epochs)
        fixations = fixating.fit_focus(model, plan, glances.table, subjects, targets)
        if rounds_left:
            subjects = fixating.relocate(fixations, plan, subjects, targets)
    log.info("Learning to combine looks and to stop")
    trace, version = combining.fit_combination(model, glances, fixations, targets, epochs)

    def read(chunk: int) -> Columns:
        known = combining.gathered(glances, fixations, cache, chunk)
        return known | fixating.judged(known | subjects.chunk(chunk), folds.FINAL, plan)

    return _Adaptive(model, trace, version, read, (glances.classifiers, fixations.classifiers))


def fit(encoders: Encoders, switches: Switches, targets: Targets, epochs: int) -> Fitted:
    glance, focus, classifier, may_swap = encoders
    if all(targets.chunk(chunk)["is_empty"].all() for chunk in targets.scored_chunks):
        raise FoveateError("Next to none of the images shows anything. Add some with a subject.")
    is_detailed = (
        classifier == "fitted" and targets.cache.data.short_side >= layout.DETAILED_SHORT_SIDE
    )
    pixels = layout.WIDE_SURVEY if is_detailed else layout.CLOSE_SURVEY
    survey = static.survey(focus, classifier, targets, pixels)
    subjects, wide = locating.locate(survey, targets), None
    if classifier == "fitted":
        crops = layout.wide_crops(glance if may_swap else None, focus)
        wide = planning.wide_layout(glance, crops, subjects, targets)
    # The rival needs no more pixels for a close-up than we do, and gets its better attention.
    pixels = pixels if wide else layout.CLOSE_SURVEY
    surveys = (
        static.survey(focus, classifier, targets, pixels, guided) for guided in (True, False)
    )
    rival = max(
        (static.fit_static(one, targets) for one in surveys), key=lambda r: r.trace.correct.mean()
    )

    rest = subjects, encoders, switches, targets, epochs
    ours = usual = _fit_layout(wide or layout.close_up(glance, focus, classifier), *rest)
    top1, theirs = curves.percent(ours.trace.correct[:, -1]), curves.percent(rival.trace.correct)
    # A student that is slower than its teacher is of no use, however well it agrees.
    may_slow_down = may_swap and targets.labels is not None
    if wide and may_slow_down and top1 < max(POOR_TOP1, theirs - WORTHWHILE_POINTS):
        log.info("That model is often wrong on held-out pictures. Trying a more thorough one.")
        thorough = _fit_layout(layout.thorough(wide, focus, pixels), *rest)
        if curves.percent(thorough.trace.correct[:, -1]) >= top1 + WORTHWHILE_POINTS:
            ours = thorough

    def examples() -> tuple[Columns, Penalties]:
        chunks = range(subjects.chunks)
        rows = [ours.read(n) | static.own_features(rival.survey, targets.cache, n) for n in chunks]
        layers = *ours.classifiers, rival.classifiers
        return concatenate(rows), Penalties(*(float(each[folds.FINAL].penalty) for each in layers))

    models = ours.model, ours.trace, rival.survey.model, rival.trace
    is_refittable = classifier == "fitted" and targets.teacher is None
    return Fitted(*models, ours.version, ours is not usual, examples if is_refittable else None)
