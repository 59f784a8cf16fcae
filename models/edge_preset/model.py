"""The `edge` preset's network, and the static network that is its rival."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.edge.runtime.steps import FEATURES
from foveate.models.contract import NEVER_STOP, Refittable, Step
from foveate.models.crops import scale_of
from foveate.models.edge_preset.backbone import Backbone, joined
from foveate.models.edge_preset.detector import Detector, cell_centres
from foveate.models.edge_preset.familiarity import Familiarity, doubted
from foveate.models.edge_preset.fusion import SIGNS, STOP_CUES, CappedStops, Evidence, Fused, Fusion
from foveate.models.edge_preset.policy import Places
from foveate.models.edge_preset.reader import Reader
from foveate.models.layers import Foveation, one_hot, pack, unpack
from foveate.models.spec import EdgeShape, Levels, SearchShape, Spec

MIDDLE = 0.2  # the deviation of the window under which a crop's cells are averaged
FOVEATED_SCALES = (0.5, 2.0)  # times the usual


class StaticModel(Refittable):
    is_empty: Tensor

    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__(spec)
        assert isinstance(spec.shape, EdgeShape)
        classes = len(spec.labels) if spec.shape.classifier == "fitted" else None
        size = spec.geometry.glance_size
        self.reader = Reader(spec.shape.glance_encoder, size, classes, pretrained)
        self.set_classes(spec)

    def set_classes(self, spec: Spec) -> None:
        assert isinstance(spec.shape, EdgeShape)
        self.spec, classes, reader = spec, len(spec.labels), self.reader
        self.parts = [reader.summary_width, *reader.widths]
        if not reader.keeps_classifier:
            reader.classifier = nn.Linear(sum(self.parts), classes)
        reader.familiarity = Familiarity(self.parts, True, classes * spec.shape.has_prototypes)
        self.register_buffer("is_empty", one_hot(spec.shape.empty_class, classes), persistent=False)

    def glance_features(self, overview: Tensor) -> dict[str, Tensor]:
        return {FEATURES: self.reader(overview).features}

    def classify_glance(self, base: Tensor, **features: Tensor) -> Step:
        logits = self.reader.logits(features[FEATURES])
        step = Step(logits, logits, torch.full_like(logits[:, :1], NEVER_STOP))
        if not self.reader.familiarity.is_fitted:
            return step
        familiarity = self.reader.familiarity(features[FEATURES], logits)
        doubt = doubted(familiarity, logits, self.is_empty)
        return step._replace(familiarity=1 - doubt, cues=familiarity)


class Looker(Backbone):
    """Classifies a picture by its summary and by the mean of the cells that show the subject."""

    def __init__(
        self,
        name: str,
        size: tuple[int, int],
        levels: Levels,
        classes: int | None,
        pretrained: bool,
    ) -> None:
        super().__init__(name, size, levels, pretrained, classes is None)
        self.parts = [width for width in (self.summary_width, *self.widths) if width]
        self.presence = nn.Linear(sum(self.parts), 1)  # 1 if there is a subject, and 0 if not
        self.set_classes(classes or 0)

    def set_classes(self, classes: int) -> None:
        self.classifier = nn.Linear(sum(self.parts), classes) if classes else nn.Identity()
        self.familiarity = Familiarity(self.parts, self.summary_width > 0, classes)

    def pooled(self, summary: Tensor, maps: list[Tensor], weights: list[Tensor]) -> Tensor:
        pairs = zip(maps, weights, strict=True)
        means = [(level.flatten(2) @ weight[..., None])[..., 0] for level, weight in pairs]
        return joined([summary, *means])

    def logits(self, features: Tensor) -> Tensor:
        return (
            features[..., : self.summary_width]
            if self.keeps_classifier
            else self.classifier(features)
        )

    def tokens(self, features: Tensor) -> Tensor:
        logits = self.logits(features)
        return torch.cat([logits, self.presence(features), self.familiarity(features, logits)], -1)


class Glancer(Looker):
    def features(self, summary: Tensor, maps: list[Tensor], found: Tensor) -> Tensor:
        chance = found[:, 0].flatten(1).softmax(1).view_as(found[:, :1])
        coarser = (F.interpolate(chance, level.shape[2:], mode="bilinear") for level in maps[1:])
        weights = [w.flatten(1) / (w.sum((2, 3)) + 1e-9) for w in (chance, *coarser)]
        return self.pooled(summary, maps, weights)


class Focus(Looker):
    def __init__(self, name: str, side: int, classes: int | None, pretrained: bool) -> None:
        super().__init__(name, (side, side), "all", classes, pretrained)

    def forward(self, crops: Tensor) -> Tensor:
        summary, maps = self.backbone(crops)
        offsets = (cell_centres(m.shape[2], m.shape[3], m) - 0.5 for m in maps)
        weights = [(-0.5 * (o / MIDDLE).square().sum(0)).softmax(0)[None] for o in offsets]
        return self.pooled(summary, maps, weights)


class EdgeModel(Refittable):
    def __init__(self, spec: Spec, pretrained: bool) -> None:
        super().__init__(spec)
        shape, geometry = spec.shape, spec.geometry
        assert isinstance(shape, SearchShape)
        self.shape, side = shape, geometry.crop_size
        classes = len(spec.labels) if shape.classifier == "fitted" else None
        self.glancer = Glancer(
            shape.glance_encoder, geometry.glance_size, shape.glance_levels, classes, pretrained
        )
        self.detector = Detector(self.glancer.widths)
        self.focus = Focus(shape.focus_encoder, side, classes, pretrained)
        self.foveation = Foveation(side, *(shape.usual_scale * f for f in FOVEATED_SCALES))
        self.fusion = Fusion(len(spec.labels), shape.empty_class, geometry.max_fixations)
        self.stops = CappedStops(geometry.max_fixations, STOP_CUES, spec.switches.early_exit)

    def set_classes(self, spec: Spec) -> None:
        assert isinstance(spec.shape, SearchShape)
        self.spec, self.shape = spec, spec.shape
        for looker in (self.glancer, self.focus):
            looker.set_classes(len(spec.labels))
        self.fusion.set_classes(len(spec.labels), spec.shape.empty_class)

    def glance_features(self, overview: Tensor) -> dict[str, Tensor]:
        summary, maps = self.glancer.backbone(overview)
        found = self.detector(maps)
        return {FEATURES: self.glancer.features(summary, maps, found), "found": found}

    def classify_glance(self, base: Tensor, **features: Tensor) -> Step:
        tokens, found = self.glancer.tokens(features[FEATURES]), features["found"]
        # Half precision is too coarse for places in the frame.
        with torch.autocast(base.device.type, enabled=False):
            fused = self.fusion.start(tokens.float(), occupancy(found.float()))
            return self._step(0, fused, self.places(found.float(), base), base)

    def places(self, found: Tensor, base: Tensor) -> Places:
        return Places.of(found, base, self.shape.usual_scale)

    def crop_features(self, crop: Tensor, scale: Tensor) -> Tensor:
        return self.focus(self.foveation(crop, scale) if self.spec.switches.foveation else crop)

    def classify_crop(self, features: Tensor) -> Tensor:
        return self.focus.tokens(features)

    def head(
        self,
        index: int,
        tokens: Tensor,
        box: Tensor,
        base: Tensor,
        state: Tensor,
        detail: Tensor | None = None,
    ) -> Step:
        with torch.autocast(base.device.type, enabled=False):
            cells = [(self.glancer.rows * self.glancer.columns,)] * len(Places._fields)
            total, weight, signs, familiar, *places = unpack(
                state, [(len(self.spec.labels),), (1,), (SIGNS,), (1,), *cells]
            )
            after, cues = self.visit(Places(*places), box, base)
            detail = None if detail is None else detail.float()
            fused = self.fusion.add(
                index + 1, Evidence(total, weight, signs, familiar), tokens.float(), detail, cues
            )
            return self._step(index + 1, fused, after, base)

    def visit(self, places: Places, box: Tensor, base: Tensor) -> tuple[Places, Tensor]:
        after, cues = places.after(box)
        return after, torch.cat([cues, (scale_of(box, base) / self.shape.usual_scale).log()], 1)

    def _step(self, step: int, fused: Fused, places: Places, base: Tensor) -> Step:
        state = pack([*fused.evidence, *places])
        result = Step(state, fused.logits, self.stops(step, fused.cues), cues=fused.cues)
        if self.shape.has_prototypes:
            result = result._replace(familiarity=fused.familiarity)
        if step == self.spec.geometry.max_fixations:
            return result
        return result._replace(aim=places.aim(step, base, self.spec.switches.scale))


def occupancy(found: Tensor) -> Tensor:
    """The logit of there being a subject anywhere on the detector's map."""
    logits = found[:, 0].flatten(1)
    highest = logits.amax(1, keepdim=True)
    return highest + (logits - highest).exp().sum(1, keepdim=True).log()
