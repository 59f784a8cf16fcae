"""Fits the focus encoder's two heads: which class a crop shows, and whether it shows anything.

Each image gives the crops that its own held-out detector aims at, which are as good and as bad
as those of new images, some more around its subjects, and some from anywhere.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from foveate.edge.images import Image
from foveate.models.cache import Columns, Table
from foveate.models.crops import scale_of
from foveate.models.edge_preset import folds
from foveate.models.edge_preset.glancing import crop_squares
from foveate.models.edge_preset.layout import Layout
from foveate.models.edge_preset.locating import MOST_FOUND, OWN_CLASS
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.edge_preset.policy import aim_at
from foveate.models.edge_preset.static import precision
from foveate.models.rollout import Fixation, HostFrames
from foveate.models.targets import Targets

JITTER, SIZE_JITTER = 0.08, 0.2
MORE_CROPS, MORE_CHEAP_CROPS = (2, 1), (6, 2)  # around the subjects, and anywhere
CENTRED, IN_VIEW = 0.33, 0.55  # how far a subject is from a crop's middle, in the crop's sides
SIZE_RATIO = 2.2  # within which a crop fits its subject
RIVAL_MERIT = 0.6  # of the best crop's, for another to be a subject too
STRAY_WEIGHT = 0.01  # of a crop that missed, in case all did


def follow_map(model: EdgeModel, batch: HostFrames, found: Tensor) -> tuple[list[Fixation], Tensor]:
    """The fixations that the policy takes on the detector's map, and their cues."""
    places, taken, cues = model.places(found, batch.base), [], []
    for index in range(model.spec.geometry.max_fixations):
        taken.append(batch.fixate(places.aim(index, batch.base, model.spec.switches.scale)))
        places, cue = model.visit(places, taken[-1].box, batch.base)
        cues.append(cue)
    return taken, torch.stack(cues, 1)


def read_crops(model: EdgeModel, taken: list[Fixation], places: Tensor, base: Tensor) -> Columns:
    """`places` are the cues of the first of them, which are the policy's own."""

    def encoded(crops: list[Tensor], scales: list[Tensor]) -> Tensor:
        features = model.crop_features(torch.cat(crops), torch.cat(scales))
        return features.unflatten(0, (len(crops), -1)).transpose(0, 1).half()

    scales, count = [scale_of(one.box, base) for one in taken], places.shape[1]
    read = {
        "crops": encoded([one.crop for one in taken], scales),
        "boxes": torch.stack([one.box for one in taken], 1),
        "places": places,
        "base": base,
    }
    if ratio := model.spec.geometry.detail_ratio:
        inner = [one.detail for one in taken[:count] if one.detail is not None]
        read["details"] = encoded(inner, [ratio * scale for scale in scales[:count]])
    return read


def _crop_table(
    model: EdgeModel, plan: Layout, glanced: Table, subjects: Table, targets: Targets
) -> Table:
    cache, geometry = targets.cache, model.spec.geometry
    around, anywhere = MORE_CHEAP_CROPS if model.focus.is_small else MORE_CROPS

    def compute(frames: list[Image], known: Columns) -> Columns:
        batch = HostFrames(frames, geometry, cache.device)
        base, (taken, places) = batch.base, follow_map(model, batch, known["found"])
        squares = crop_squares(known["subjects"][:, folds.FINAL], plan)
        counts = (squares[..., 2] > 0).sum(1)
        for index in range(around + anywhere):
            square = squares[torch.arange(len(frames)), index % counts.clamp(min=1)]
            is_aimed = (counts[:, None] > 0) & (index < around)
            scale = (square[:, 2:3] / geometry.base_side).where(is_aimed, model.shape.usual_scale)
            scale = scale * (SIZE_JITTER * torch.randn(len(frames), 1)).exp().to(base)
            scale = scale if model.spec.switches.scale else torch.ones_like(scale)
            middle = square[:, :2] + JITTER * scale * base * torch.randn(base.shape).to(base)
            middle = middle.where(is_aimed, torch.rand(base.shape).to(base))
            taken.append(batch.fixate(aim_at(middle, scale, base)))
        with precision(cache, model.focus):
            return read_crops(model, taken, places, base)

    made_from = plan, model.spec.switches.scale, model.spec.switches.foveation, geometry
    return cache.table("crops", "Reading crops", made_from, compute, glanced, subjects)


def matches(known: Columns, fit: int, plan: Layout) -> tuple[Tensor, Tensor]:
    """[images, crops, subjects]: whether a crop is a fair view of a subject, and has any of it."""
    squares, boxes = (
        crop_squares(known["subjects"][:, fit], plan)[:, None],
        known["boxes"][:, :, None],
    )
    exists, extent = squares[..., 2] > 0, boxes[..., 2:] - boxes[..., :2]
    wanted = (squares[..., 2:3].clamp(max=1) * known["shorter"][:, None, None]).clamp(min=1e-3)
    reachable = squares[..., :2].clamp(extent / 2, 1 - extent / 2)  # a crop cannot leave the frame
    middle = (boxes[..., :2] + boxes[..., 2:]) / 2
    ratio = (extent / wanted)[..., 0]
    fair = (((reachable - middle) / extent).abs().amax(-1) < CENTRED) & (
        ratio.maximum(1 / ratio) < SIZE_RATIO
    )
    in_view = ((squares[..., :2] - middle) / extent.maximum(wanted)).abs().amax(-1) < IN_VIEW
    return fair & exists, in_view & exists


def judged(known: Columns, fit: int, plan: Layout) -> Columns:
    """For each crop: whether it is a `fair` view, or `astray`, and the class of a box in it."""
    fair, in_view = matches(known, fit, plan)
    boxed = known["subjects"][:, fit, :, 3].long().gather(1, fair.int().argmax(2))
    is_fair = fair.any(2)
    astray = ~(is_fair | in_view.any(2))
    return {"fair": is_fair, "astray": astray, "boxed": boxed.where(is_fair, OWN_CLASS)}


def by_class(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
    boxed, scores = known["boxed"], known["scores"][:, None]
    wanted = F.one_hot(boxed.clamp(min=0), scores.shape[2]).float()
    weights = F.normalize(known["fair"] + STRAY_WEIGHT, p=1) * ~known["is_empty"][:, None]
    return known["crops"], weights, wanted.where((boxed != OWN_CLASS)[..., None], scores)


def by_presence(known: Columns, fit: int) -> tuple[Tensor, Tensor, Tensor]:
    is_empty = known["is_empty"][:, None]
    fair, astray = (known["fair"] & ~is_empty).float(), (known["astray"] | is_empty).float()
    return known["crops"], F.normalize(fair, p=1) + F.normalize(astray, p=1), fair[..., None]


def fit_focus(
    model: EdgeModel, plan: Layout, glanced: Table, subjects: Table, targets: Targets
) -> folds.Looks:
    """In the table, an image's fixations come first among its `crops`."""

    def for_fit(views: folds.Views) -> folds.Views:
        return lambda known, fit: views(known | judged(known, fit, plan), fit)

    tables = _crop_table(model, plan, glanced, subjects, targets), subjects
    return folds.fit_heads(
        "fixations", model.focus, tables, targets, for_fit(by_class), for_fit(by_presence)
    )


def relocate(fixations: folds.Looks, plan: Layout, subjects: Table, targets: Targets) -> Table:
    """Multiple-instance learning: each image's subjects become its crops that best show its class.

    The crops are sharper than the survey that found the first squares, and put many of those right.
    """
    data = targets.cache.data

    def compute(_: list[Image], known: Columns) -> Columns:
        rows, boxes = known["row"].tolist(), known["boxes"]
        wanted, own = targets.rows(rows), targets.cache.folds[known["row"]]
        middle, extent = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        side = extent[..., :1] / known["shorter"][:, None, :1] / plan.crop.margin
        squares = torch.cat([middle, side, torch.full_like(side, OWN_CLASS)], 2)
        near = (((middle[:, None] - middle[:, :, None]) / extent[:, :, None]).abs() < 0.5).all(3)
        found, every = torch.zeros_like(known["subjects"]), torch.arange(len(rows))
        for fit, heads in enumerate(zip(fixations.classifiers, fixations.presences, strict=True)):
            scores, presence = (head.held_out(known["crops"], own).clamp(0.01, 1) for head in heads)
            merit = scores[every, :, wanted["truth"]] * presence[..., 0]
            least = RIVAL_MERIT * merit.amax(1, keepdim=True)
            for place in range(MOST_FOUND):
                best, chosen = merit.max(1, keepdim=True)
                alike = near[every, chosen[:, 0]]
                mean = F.normalize(merit**4 * alike, p=1, eps=1e-30)[:, None] @ squares
                found[:, fit, place] = mean[:, 0] * (best >= least)
                merit = merit * ~alike
        found[..., 3] = OWN_CLASS
        drawn = torch.tensor([data.samples[row].path in data.subjects for row in rows]).to(own)
        is_kept = drawn.bool() | wanted["is_empty"]
        found[is_kept] = known["subjects"][is_kept]
        return {"subjects": found, "shorter": known["shorter"]}

    given = fixations.table, subjects
    return targets.cache.table(
        "subjects", "Improving the outlines", fixations.version, compute, *given, reads_frames=False
    )
