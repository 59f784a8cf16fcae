"""From a checkpoint to a bundle."""

import hashlib
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import onnx

from foveate.calibrate.export import Exported, export
from foveate.calibrate.photos import sample_crops, sample_photos
from foveate.calibrate.quantization import lint, precision, report, samples
from foveate.calibrate.quantization.quantizer import Draft, Quantizer, open_graphs
from foveate.edge.documents import atomic_folder, write_document
from foveate.edge.errors import FoveateError
from foveate.edge.files import checksum
from foveate.edge.runtime import bundle
from foveate.edge.runtime.backends import replay
from foveate.edge.runtime.geometry import resize
from foveate.edge.runtime.steps import ENCODE, FEATURES, Tensors
from foveate.models.backend import CLASSIFIER, graph_costs
from foveate.models.checkpoint import Checkpoint
from foveate.models.contract import StepModel, is_refittable, weights_checksum
from foveate.models.spec import WordsShape

OUTDATED = ("*.float*.onnx", "*.fp16*.onnx", "*.int8-*.onnx", "reference-*.npz", report.FILE)
REFERENCE_CASES = 2
# Another runtime rounds otherwise, and may stray as far from this one as this one does from float.
ROUNDING_FACTOR = 2.5
LOW_PRECISION_TOLERANCES = (0.08, 0.6)


def write_bundle(
    checkpoint: Checkpoint,
    data: Path | None,
    out: Path,
    target: str,
    max_drop: float,
    gated: bool = True,
) -> report.Report:
    model, spec = checkpoint.model, checkpoint.model.spec
    with tempfile.TemporaryDirectory() as scratch:
        chosen = samples.choose(data, spec, Path(scratch))
        exported, (gmacs, _) = export(model, sample_photos(), Path(scratch)), graph_costs(model)
        manifest = describe(model, target)
        model.to("meta")  # frees its weights
        if target == "jetson":
            for name, path in exported.graphs.items():
                _lint(name, path.read_bytes())  # before the minutes that calibration takes
        quantizer = Quantizer(exported, spec, checkpoint.table, gmacs, chosen, target)
        drafts, found = quantizer.run(max_drop, gated)
        with atomic_folder(out, bundle.MANIFEST, OUTDATED) as folder:
            write(folder, manifest, drafts, exported, gmacs)
            write_document(folder / report.FILE, found)
    return found


def write_ungated(checkpoint: Checkpoint, out: Path, in_float: bool = False) -> None:
    """For the built-in models and for baselines, where the user has given no images."""
    model = checkpoint.model
    with (
        atomic_folder(out, bundle.MANIFEST, OUTDATED) as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        exported = export(model, sample_photos(), Path(scratch))
        examples: dict[str, list[Tensors]] = {}
        if isinstance(model.spec.shape, WordsShape):  # its image tower has outliers to smooth
            geometry, unit = model.spec.geometry, np.ones((1, 1), np.float32)
            crops = (resize(crop, *[geometry.crop_size] * 2) for crop in sample_crops())
            examples[ENCODE] = [{"crop": crop[None], "scale": unit} for crop in crops]
        choices = {
            name: precision.in_float(path, False)
            if in_float
            else precision.in_dynamic_int8(path, examples.get(name, []))
            for name, path in exported.graphs.items()
        }
        name = "int8" if any(choice.int8_share for choice in choices.values()) else "float"
        draft = Draft(name, choices, checkpoint.table, {}, inherited=True)
        write(folder, describe(model, "cpu"), [draft], exported, graph_costs(model)[0])


def describe(model: StepModel, target: str) -> bundle.Manifest:
    """Its manifest, as yet without variants."""
    spec, refits = model.spec, is_refittable(model)
    return bundle.Manifest(
        foveate_format=bundle.FORMAT if refits or isinstance(spec.shape, WordsShape) else 2,
        description=spec.summary(),
        target=target,
        labels=spec.labels,
        label_ids=spec.label_ids,
        groups=spec.groups,
        preprocessing="rgb-uint8-nhwc",
        geometry=spec.geometry,
        variants=[],
        checksums={},
        frozen_weights=weights_checksum(model, frozen_only=True) if refits else None,
        weights=weights_checksum(model) if refits else None,
    )


def _lint(name: str, content: bytes) -> None:
    if faults := lint.tensorrt_faults(onnx.load_from_string(content)):
        raise FoveateError(f"TensorRT cannot run the {name} graph: {'; '.join(faults)}.")


def _tolerance(kind: str, found: list[replay.Case], exact: list[replay.Case]) -> float:
    if kind == precision.FLOAT:
        return bundle.EXACT_TOLERANCE
    errors = replay.mismatches([case.outputs for case in found], exact)
    worst = max(error for name, error in errors.items() if name != "aim")
    least, most = LOW_PRECISION_TOLERANCES
    return round(min(max(ROUNDING_FACTOR * worst, least), most), 3)


def _decisive(found: list[replay.Case], exact: list[replay.Case]) -> list[replay.Case]:
    """The cases whose aim rounding moves least. A near tie would fail a sound device."""
    moves = [
        replay.mismatches([ours.outputs], [right]).get("aim", 0)
        for ours, right in zip(found, exact, strict=True)
    ]
    return [found[index] for index in np.argsort(moves, kind="stable")[:REFERENCE_CASES]]


def write(
    folder: Path,
    manifest: bundle.Manifest,
    drafts: list[Draft],
    exported: Exported,
    gmacs: dict[str, float],
) -> None:
    # From public photographs, so that a bundle never carries a user's own.
    exact, variants = exported.exact, list[bundle.Variant]()
    inputs = {graph: [case.inputs for case in cases] for graph, cases in exact.items()}
    files: dict[bytes, str] = {}  # variants share the graphs that they have in common

    def stored(content: bytes, stem: str, variant: str) -> str:
        if (digest := hashlib.sha256(content).digest()) not in files:
            is_taken = f"{stem}.onnx" in files.values()
            files[digest] = f"{stem}.{variant}.onnx" if is_taken else f"{stem}.onnx"
            (folder / files[digest]).write_bytes(content)
            if manifest.target == "jetson":
                _lint(stem.partition(".")[0], content)
        return files[digest]

    classifiers = {
        name: stored(path.read_bytes(), f"{name}{CLASSIFIER}.{precision.FLOAT}", "")
        for name, path in exported.classifiers.items()
    }
    for draft in drafts:
        reference, graphs = replay.record(open_graphs(draft.choices, exported), inputs), {}
        for name, (content, kind, *_) in draft.choices.items():
            for case in (*reference[name], *exact[name]):
                case.outputs.pop(FEATURES, None)
            graphs[name] = bundle.Graph(
                stored(content, f"{name}.{kind}", draft.name),
                kind,
                round(gmacs[name], 4),
                _tolerance(kind, reference[name], exact[name]),
                draft.stops.get(name),
                classifiers.get(name),
            )
            reference[name] = _decisive(reference[name], exact[name])
        file = f"reference-{draft.name}.npz" if variants else bundle.REFERENCE
        replay.write_reference(folder / file, reference)
        flags = draft.reserve, draft.inherited
        variants.append(bundle.Variant(draft.name, graphs, draft.table, file, *flags))
    checksums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
    whole = msgspec.structs.replace(manifest, variants=variants, checksums=checksums)
    write_document(folder / bundle.MANIFEST, whole)
