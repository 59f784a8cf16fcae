"""What a checkpoint says about itself: enough to rebuild its network. Needs no torch."""

from typing import Literal

import msgspec

from foveate.edge.errors import FoveateError
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.geometry import Geometry

FORMAT = 2
DESCRIPTION = "checkpoint.json"
WEIGHTS = "weights.safetensors"
STATIC_FOLDER = "static"  # the rival's checkpoint, within a trained one
EXAMPLES = "examples.safetensors"
DETAIL_RATIO = 0.6


class Switches(msgspec.Struct, frozen=True):
    scale: bool = False
    foveation: bool = False
    detail: bool = False
    early_exit: bool = False


VARIANTS = {
    "Orig": Switches(),
    "+S": Switches(scale=True),
    "+S+F": Switches(scale=True, foveation=True),
    "+S+D": Switches(scale=True, detail=True),
    "+S+F+D": Switches(scale=True, foveation=True, detail=True),
    "Full+EE": Switches(scale=True, foveation=True, detail=True, early_exit=True),
    "+S+EE": Switches(scale=True, early_exit=True),
}


def switches_named(name: str) -> Switches:
    for known, switches in VARIANTS.items():
        if known.lower().lstrip("+") == name.lower().replace(" ", "").lstrip("+"):
            return switches
    raise FoveateError(f"There is no variant {name!r}. Choose from {', '.join(VARIANTS)}.")


# "pretrained" keeps the encoders' own classifiers; "fitted" has new ones.
Classifier = Literal["pretrained", "fitted"]
# The maps of a convolutional encoder that are read. A transformer has one.
Levels = Literal["last", "fine", "deep", "all"]


class EdgeShape(msgspec.Struct, frozen=True, tag_field="preset", tag="edge"):
    """A static network or, with a focus encoder, an `edge` model of format 1."""

    glance_encoder: str
    focus_encoder: str | None = None
    scales: tuple[float, ...] = (1.0,)
    classifier: Classifier = "fitted"
    has_prototypes: bool = False  # by which it tells what is unfamiliar
    empty_class: int | None = None


class SearchShape(msgspec.Struct, frozen=True, tag_field="preset", tag="search"):
    """The `edge` preset."""

    glance_encoder: str
    focus_encoder: str
    glance_levels: Levels = "deep"
    usual_scale: float = 1.0  # of a crop around a subject of the median size
    empty_class: int | None = None
    classifier: Classifier = "fitted"
    has_prototypes: bool = False  # by which it tells what is unfamiliar


class PaperShape(msgspec.Struct, frozen=True, tag_field="preset", tag="paper"):
    width: int = 384
    depth: int = 12
    state_depth: int = 8  # the glance block whose output is the state
    head_depth: int = 4
    attention_heads: int = 6
    patch: int = 16
    policy_widths: tuple[int, int, int] = (128, 1024, 512)
    scale_range: tuple[float, float] = (0.4, 2.5)


class WordsShape(msgspec.Struct, frozen=True, tag_field="preset", tag="words"):
    glance_encoder: str
    image_text_model: str
    phrases: int
    prototypes: int = 0  # that footage of a site has taught the glance


class Spec(msgspec.Struct, frozen=True):
    shape: EdgeShape | SearchShape | PaperShape | WordsShape
    labels: list[str]
    geometry: Geometry
    switches: Switches = Switches()
    label_ids: list[str] = []  # other names for the labels' folders, such as WordNet ids
    groups: dict[str, list[int]] = {}  # a name for doubt between these classes, such as `vehicle`

    def summary(self) -> str:
        if isinstance(self.shape, WordsShape):
            return f"words: {self.shape.glance_encoder}, {self.shape.image_text_model}"
        if isinstance(self.shape, EdgeShape) and self.shape.focus_encoder is None:
            return "static {} at {}x{}".format(
                self.shape.glance_encoder, *self.geometry.glance_size
            )
        variant = next(name for name, known in VARIANTS.items() if known == self.switches)
        if isinstance(self.shape, PaperShape):
            return f"paper {variant}"
        return f"edge {variant}: {self.shape.glance_encoder}, {self.shape.focus_encoder}"


class Description(msgspec.Struct, frozen=True):
    foveate_format: int
    spec: Spec
    table: TauTable
    # "hub": the file holds the heads alone, and the encoders are downloaded by name.
    encoders: Literal["stored", "hub"] = "stored"
