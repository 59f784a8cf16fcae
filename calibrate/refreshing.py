"""A bundle for a refitted checkpoint, around the encoders that an earlier one has quantized."""

import shutil
import tempfile
from pathlib import Path

import msgspec

from foveate.calibrate import bundling
from foveate.calibrate.export import export
from foveate.calibrate.photos import sample_photos
from foveate.calibrate.quantization import gate, precision, report
from foveate.calibrate.quantization.precision import Choice
from foveate.calibrate.quantization.quantizer import Draft
from foveate.edge.documents import atomic_folder, read_document
from foveate.edge.errors import BundleError
from foveate.edge.runtime.bundle import FORMAT, MANIFEST, Bundle, Manifest, Variant, open_bundle
from foveate.edge.runtime.steps import ENCODE, GLANCE, graph_names
from foveate.models.checkpoint import Checkpoint


class Refreshed(msgspec.Struct):
    model: str
    target: str
    precisions: list[str]
    changed_mb: float
    kept_mb: float

    def __rich__(self) -> str:
        return (
            f"Kept the encoders in {', '.join(self.precisions)}, as they passed the gate before. "
            f"{self.changed_mb:.1f} MB are new, and {self.kept_mb:.1f} MB are unchanged. "
            "To calibrate and judge them again, add --afresh."
        )


def reusable(folder: Path, wanted: Manifest, max_drop: float | None = None) -> Bundle | None:
    """The bundle in `folder`, if only its classifiers differ from the `wanted` one's.

    With a `max_drop`, it must have been judged by that, and on enough images.
    """
    try:
        found = read_document(folder / MANIFEST, Manifest, FORMAT)
        is_alike = (found.frozen_weights, found.target) == (wanted.frozen_weights, wanted.target)
        has_changed = (found.weights, found.labels) != (wanted.weights, wanted.labels)
        if not (wanted.frozen_weights and is_alike and has_changed):
            return None
        if max_drop is not None:
            judged = msgspec.json.decode((folder / report.FILE).read_bytes(), type=report.Report)
            if judged.max_drop != max_drop or gate.least_bound(judged.gate_images) > max_drop:
                return None
        return open_bundle(folder)
    except (BundleError, OSError, msgspec.DecodeError):
        return None


def refresh(checkpoint: Checkpoint, manifest: Manifest, earlier: Bundle, out: Path) -> Refreshed:
    before, for_tensorrt = earlier.manifest, manifest.target == "jetson"
    # The heads that fuse looks have a shape for each number of classes.
    kept = graph_names(before.geometry) if before.labels == manifest.labels else [GLANCE, ENCODE]

    def draft(variant: Variant) -> Draft:
        def choice(name: str) -> Choice:
            if name not in kept:
                return precision.in_float(exported.graphs[name], for_tensorrt)
            content = (earlier.folder / (graph := variant.graphs[name]).file).read_bytes()
            return Choice(content, graph.precision, for_tensorrt=for_tensorrt)

        stops = {name: graph.stop for name, graph in variant.graphs.items() if graph.stop}
        choices = {name: choice(name) for name in variant.graphs}
        return Draft(variant.name, choices, checkpoint.table, stops, True, variant.reserve)

    gmacs = {name: graph.gmacs for name, graph in before.variants[0].graphs.items()}
    with (
        tempfile.TemporaryDirectory() as scratch,
        atomic_folder(out, MANIFEST, bundling.OUTDATED) as folder,
    ):
        exported = export(checkpoint.model, sample_photos(), Path(scratch), kept)
        bundling.write(folder, manifest, list(map(draft, before.variants)), exported, gmacs)
        if (earlier.folder / report.FILE).exists():
            shutil.copy(earlier.folder / report.FILE, folder)
    sizes = {True: 0.0, False: 0.0}
    for name, digest in open_bundle(out).manifest.checksums.items():
        sizes[digest in before.checksums.values()] += (out / name).stat().st_size / 1e6
    names = [variant.name for variant in before.variants]
    return Refreshed(manifest.description, manifest.target, names, sizes[False], sizes[True])
