"""From a checkpoint to a bundle."""

import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from foveate.calibrate import int8, precision
from foveate.calibrate.export import export
from foveate.calibrate.photos import sample_photos
from foveate.edge import bundle
from foveate.edge.errors import FoveateError
from foveate.edge.files import atomic_folder, write_document
from foveate.edge.geometry import Geometry
from foveate.edge.ort_backend import OrtBackend, OrtGraph
from foveate.edge.steps import Steps
from foveate.models import dataset
from foveate.models.backend import graph_costs, graph_inputs
from foveate.models.checkpoint import Checkpoint

TRIAL_IMAGES = 128
FEWEST_TRIAL_IMAGES = 8
GRAPH_FILES = ("*.float.onnx", "*.int8-*.onnx")
REFERENCE_PHOTOS = 2


def write_bundle(checkpoint: Checkpoint, data: Path | None, out: Path) -> bundle.Manifest:
    """Without `data` there is no trial of the precisions: see `precision.without_trial`."""
    model, spec = checkpoint.model, checkpoint.model.spec
    with (
        atomic_folder(out, bundle.MANIFEST, GRAPH_FILES) as folder,
        tempfile.TemporaryDirectory() as scratch,
    ):
        paths = _trial_images(data, Path(scratch)) if data else []
        exported = export(model, sample_photos(), Path(scratch))
        chosen = (
            precision.by_trial(exported, spec.geometry, paths)
            if paths
            else precision.without_trial(exported)
        )
        gmacs, _ = graph_costs(model)
        graphs = {}
        for name, choice in chosen.items():
            shutil.copyfile(choice.path, folder / choice.path.name)
            graphs[name] = bundle.Graph(choice.path.name, choice.precision, round(gmacs[name], 4))
        _write_reference(folder, graphs, spec.geometry)
        is_float = all(graph.precision == int8.FLOAT for graph in graphs.values())
        manifest = bundle.Manifest(
            foveate_format=bundle.FORMAT,
            description=spec.summary(),
            target="cpu",
            labels=spec.labels,
            label_ids=spec.label_ids,
            preprocessing="rgb-uint8-nhwc",
            geometry=spec.geometry,
            variants=[
                bundle.Variant(
                    "float" if is_float else "int8", graphs, checkpoint.table, bundle.REFERENCE
                )
            ],
            checksums={path.name: bundle.checksum(path) for path in sorted(folder.iterdir())},
        )
        write_document(folder / bundle.MANIFEST, manifest)
    return manifest


def _trial_images(data: Path, scratch: Path) -> list[Path]:
    paths = dataset.unlabelled_paths(data, scratch)
    readable = list(dataset.measure(random.Random(0).sample(paths, min(len(paths), TRIAL_IMAGES))))
    if len(readable) < FEWEST_TRIAL_IMAGES:
        raise FoveateError(
            f"Calibration needs {FEWEST_TRIAL_IMAGES} images or more; {data} has {len(readable)}."
        )
    return readable


def _write_reference(folder: Path, graphs: dict[str, bundle.Graph], geometry: Geometry) -> None:
    """From public photographs, so that a bundle never carries a user's own."""
    backend = OrtBackend({name: OrtGraph(folder / graph.file) for name, graph in graphs.items()})
    met = graph_inputs(Steps(backend, geometry), sample_photos()[:REFERENCE_PHOTOS])
    tensors: dict[str, Any] = {}
    for graph, examples in met.items():
        for number, inputs in enumerate(examples[:: len(examples) // REFERENCE_PHOTOS]):
            for side, values in (("in", inputs), ("out", backend.run(graph, inputs))):
                tensors |= {f"{graph}.{number}.{side}.{name}": v for name, v in values.items()}
    np.savez_compressed(folder / bundle.REFERENCE, **tensors)
