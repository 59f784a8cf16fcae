"""The bundle format: a folder with a manifest, ONNX graphs and reference tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from foveate.edge.documents import read_document
from foveate.edge.errors import BundleError
from foveate.edge.files import checksum
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import graph_names

FORMAT = 3
TARGETS = ("cpu", "pi", "jetson")
NEGLIGIBLE_POINTS = 0.2
EXACT_TOLERANCE, INT8_TOLERANCE = 0.02, 0.4
MANIFEST, REFERENCE = "manifest.json", "reference.npz"
# One plain name, so that a manifest cannot point outside its folder.
FileName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
Tau = Annotated[float, msgspec.Meta(ge=0, le=1)]


class TauRow(msgspec.Struct, frozen=True):
    tau: Tau
    top1: float  # percent
    fixations: float
    fixated: float  # the share of frames that take any
    gmacs: float


class TauTable(msgspec.Struct, frozen=True):
    default_tau: Tau
    rows: list[TauRow]  # by rising tau; a static network needs none
    source: str  # what the rows were measured on
    tested: bool = True  # False if those were too like the training images to judge top-1 by

    @property
    def default_row(self) -> TauRow:
        return min(self.rows, key=lambda row: abs(row.tau - self.default_tau))

    def cheapest_of_the_best(self) -> float:
        """The lowest tau that gives up almost none of the table's best accuracy."""
        enough = max((row.top1 for row in self.rows), default=0) - NEGLIGIBLE_POINTS
        return next((row.tau for row in self.rows if row.top1 >= enough), self.default_tau)


class Graph(msgspec.Struct, frozen=True):
    file: FileName
    precision: str
    gmacs: float
    tolerance: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None  # format 1 has none
    stop: tuple[float, float] | None = None  # a gain and an offset for its stop logit
    classifier: FileName | None = None  # a small graph in float, that runs on what `file` gives

    @property
    def allowed(self) -> float:
        """How far its outputs may be from the reference's, as `replay.mismatch` measures it."""
        return self.tolerance or (EXACT_TOLERANCE if self.precision == "float" else INT8_TOLERANCE)


class Variant(msgspec.Struct, frozen=True):
    name: str
    graphs: dict[str, Graph]
    table: TauTable
    reference: FileName
    reserve: bool = False  # only used where every other variant fails its check
    inherited: bool = True  # the table's top-1 is the float model's, not measured on these graphs


class Manifest(msgspec.Struct, frozen=True):
    foveate_format: int
    description: str
    target: str
    labels: Annotated[list[str], msgspec.Meta(min_length=1)]
    preprocessing: Literal["rgb-uint8-nhwc"]  # normalisation is part of each graph
    geometry: Geometry
    variants: Annotated[list[Variant], msgspec.Meta(min_length=1)]  # the lowest precision first
    checksums: dict[FileName, str]
    label_ids: list[str] = []  # other names for the labels' folders, such as WordNet ids
    groups: dict[str, list[int]] = {}  # a name for doubt between these classes, such as `vehicle`
    # Checksums of the checkpoint's weights: those that a refit keeps, and all of them.
    frozen_weights: str | None = None
    weights: str | None = None

    def files(self) -> list[str]:
        """All that the variants need, besides the manifest."""
        graphs = [graph for variant in self.variants for graph in variant.graphs.values()]
        files = {file for graph in graphs for file in (graph.file, graph.classifier) if file}
        return sorted(files | {variant.reference for variant in self.variants})


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest


def open_bundle(folder: Path) -> Bundle:
    if not folder.exists():
        raise BundleError(
            f"{folder} does not exist. Give a bundle's folder, `default` or `common`."
        )
    if not (folder / MANIFEST).is_file():
        raise BundleError(
            f"{folder} is not a bundle: it has no {MANIFEST}. "
            "`foveate quantize` makes one from a checkpoint."
        )
    manifest = read_document(folder / MANIFEST, Manifest, FORMAT)
    if any(not 0 <= n < len(manifest.labels) for group in manifest.groups.values() for n in group):
        raise BundleError(f"{folder} is damaged: a group has a class that the model lacks.")
    for variant in manifest.variants:
        if set(variant.graphs) != set(graph_names(manifest.geometry)):
            raise BundleError(f"{folder} is damaged: its graphs do not match its geometry.")
        if manifest.geometry.max_fixations and not variant.table.rows:
            raise BundleError(f"{folder} is damaged: its tau table is empty.")
    for name in manifest.files():
        if not (folder / name).is_file():
            raise BundleError(f"{folder} is damaged: {name} is missing. Copy it again.")
        if checksum(folder / name) != manifest.checksums.get(name):
            raise BundleError(f"{folder} is damaged: {name} fails its checksum. Copy it again.")
    return Bundle(folder, manifest)
