"""Checkpoints: a folder with safetensors weights and a JSON description."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from foveate.edge.documents import read_document, write_document
from foveate.edge.errors import BundleError
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.geometry import Geometry
from foveate.models import hub
from foveate.models.contract import StepModel, is_refittable
from foveate.models.edge_preset.model import EdgeModel, StaticModel
from foveate.models.grid_model.model import GridModel
from foveate.models.paper_preset.model import PaperModel
from foveate.models.spec import (
    DESCRIPTION,
    FORMAT,
    WEIGHTS,
    Description,
    EdgeShape,
    PaperShape,
    SearchShape,
    Spec,
    WordsShape,
)


class Checkpoint(NamedTuple):
    model: StepModel
    table: TauTable


def build(spec: Spec, pretrained: bool) -> StepModel:
    if isinstance(spec.shape, WordsShape):
        from foveate.models.words.model import WordsModel  # transformers is slow to import

        return WordsModel(spec, pretrained)
    if isinstance(spec.shape, PaperShape):
        return PaperModel(spec)
    if isinstance(spec.shape, SearchShape):
        return EdgeModel(spec, pretrained)
    return (GridModel if spec.shape.focus_encoder else StaticModel)(spec, pretrained)


def _is_encoder(name: str) -> bool:
    return ".encoder." in name


def save(checkpoint: Checkpoint, folder: Path, heads_only: bool = False) -> None:
    model, table = checkpoint
    weights = {
        name: tensor.cpu().contiguous()
        for name, tensor in model.state_dict().items()
        if not (heads_only and _is_encoder(name))
    }
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / WEIGHTS)
    is_new = isinstance(model.spec.shape, WordsShape | SearchShape) or is_refittable(model)
    version = FORMAT if is_new else 1
    description = Description(version, model.spec, table, "hub" if heads_only else "stored")
    write_document(folder / DESCRIPTION, description)
    # safetensors writes for its owner alone, whatever the umask.
    (folder / WEIGHTS).chmod((folder / DESCRIPTION).stat().st_mode)


def load(folder: Path) -> Checkpoint:
    if not (folder / DESCRIPTION).is_file():
        raise BundleError(f"{folder} is not a checkpoint: it has no {DESCRIPTION}.")
    description = read_document(folder / DESCRIPTION, Description, FORMAT)
    from_hub = description.encoders == "hub"
    model = build(description.spec, pretrained=from_hub)
    downloaded = {n: t for n, t in model.state_dict().items() if from_hub and _is_encoder(n)}
    try:
        model.load_state_dict(downloaded | load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise BundleError(f"{folder / WEIGHTS} is damaged: {reason}") from None
    return Checkpoint(model.eval(), description.table)


def timm_classifier(name: str) -> StepModel:
    """A pretrained network as it was published: its own size, crop and classes."""
    configuration = hub.configuration(name)
    labels, ids = hub.class_names(name)
    geometry = Geometry(configuration.input_size[:0:-1], photo_crop=min(configuration.crop_pct, 1))
    spec = Spec(EdgeShape(name, classifier="pretrained"), labels, geometry, label_ids=ids)
    return build(spec, pretrained=True).eval()


def published(name: str) -> Checkpoint:
    """A timm classifier as a static checkpoint. Nothing has been measured for its table."""
    return Checkpoint(timm_classifier(name), TauTable(1.0, [], "none"))
