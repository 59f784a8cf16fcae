"""What the encoders have read in each training picture. A checkpoint keeps it for a refit."""

import functools
import shutil
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save

from foveate.edge.errors import BundleError
from foveate.edge.files import cache_folder, checksum, write_bytes
from foveate.edge.images import read_image
from foveate.edge.progress import track
from foveate.models import checkpoint
from foveate.models.cache import Columns
from foveate.models.contract import weights_checksum
from foveate.models.dataset import Dataset, Facts
from foveate.models.edge_preset import fixating
from foveate.models.edge_preset.locating import OWN_CLASS
from foveate.models.edge_preset.model import EdgeModel, StaticModel, occupancy
from foveate.models.edge_preset.ridge import Penalties
from foveate.models.rollout import HostFrames
from foveate.models.spec import EXAMPLES, STATIC_FOLDER, WEIGHTS

MOST_EXAMPLES = 10_000
SHOWS_SOMETHING = 0.5  # by the presence head


class Picture(msgspec.Struct, array_like=True):
    checksum: str
    label: str
    width: int
    height: int
    time: datetime | None
    boxes: str
    first_label: str | None  # that the whole model was trained with; None if only a refit met it


class Record(msgspec.Struct):
    method: str
    frozen_weights: str
    labels: list[str]
    penalties: Penalties
    gmacs: tuple[list[float], list[float]]  # of each step, and of the static network
    pictures: list[Picture]


class Examples(NamedTuple):
    record: Record
    columns: Columns  # a row for each picture

    def facts(self) -> dict[str, Facts]:
        pairs = zip(self.record.pictures, self.columns["thumbnail"].numpy(), strict=True)
        return {
            p.checksum: Facts(p.width, p.height, small, p.time, p.checksum) for p, small in pairs
        }

    def save(self, folder: Path) -> None:
        columns = {name: column.cpu().contiguous() for name, column in self.columns.items()}
        record = {"record": msgspec.json.encode(self.record).decode()}
        (folder / EXAMPLES).write_bytes(save(columns, record))

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        try:
            with safe_open(folder / EXAMPLES, "pt") as file:
                record = msgspec.json.decode((file.metadata() or {})["record"], type=Record)
                return cls(record, {name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        except (SafetensorError, KeyError, msgspec.DecodeError):
            raise BundleError(f"{folder / EXAMPLES} is damaged. Train with --afresh.") from None


def pictures_of(data: Dataset) -> tuple[list[Picture], torch.Tensor]:
    """And their thumbnails."""
    pictures, thumbnails = [], []
    for path, label in data.samples:
        facts, name = data.facts[path], data.labels[label or 0]
        drawn = [(c, n if n is None else data.labels[n]) for c, n in data.subjects.get(path, ())]
        size, boxes = (facts.width, facts.height), repr(drawn) if drawn else ""
        pictures.append(Picture(facts.checksum, name, *size, facts.time, boxes, name))
        thumbnails.append(torch.tensor(facts.thumbnail))
    return pictures, torch.stack(thumbnails)


class Encoders:
    """Reads new pictures for a checkpoint. What it has read waits in the cache for a refit."""

    def __init__(self, folder: Path) -> None:
        self.adaptive, self.static = (
            checkpoint.load(folder),
            checkpoint.load(folder / STATIC_FOLDER),
        )
        self.frozen_weights = weights_checksum(self.adaptive.model, frozen_only=True)
        self._folder = cache_folder() / "features" / self.frozen_weights[:16]

    @torch.no_grad()
    def _read(self, path: Path) -> Columns:
        model, static, frames = self.adaptive.model, self.static.model, [read_image(path)]
        assert isinstance(model, EdgeModel) and isinstance(static, StaticModel)
        batch, whole = (
            HostFrames(frames, m.spec.geometry, torch.device("cpu")) for m in (model, static)
        )
        glance, found = model.glance_features(batch.view()).values()
        read = fixating.read_crops(model, *fixating.follow_map(model, batch, found), batch.base)
        (surveyed,) = static.glance_features(whole.view()).values()
        return read | {
            "glance": glance[:, None].half(),
            "occupancy": occupancy(found),
            "static": surveyed.half(),
        }

    def read(self, path: Path, checksum: str) -> Columns:
        if not (kept := self._folder / f"{checksum}.safetensors").exists():
            write_bytes(kept, save({n: c.contiguous() for n, c in self._read(path).items()}))
        return load(kept.read_bytes())

    def read_all(
        self, paths: Sequence[Path], checksums: Sequence[str], like: Columns
    ) -> list[Columns]:
        """Training read more views and crops of each picture. Here some stand for several."""
        rows, pairs = [], zip(paths, checksums, strict=True)
        for row in (self.read(*pair) for pair in track(pairs, "Reading new pictures", len(paths))):
            for name, shaped in (("glance", "glance"), ("crops", "crops"), ("boxes", "crops")):
                row[name] = row[name][:, torch.arange(like[shaped].shape[1]) % row[name].shape[1]]
            unjudged = torch.zeros(row["crops"].shape[:2], dtype=torch.bool)
            rows.append(row | {"fair": unjudged, "astray": unjudged, "boxed": unjudged + OWN_CLASS})
        return rows

    @torch.no_grad()
    def likely_fair(self, crops: torch.Tensor) -> torch.Tensor:
        """Where no subject was outlined, the presence head says which crops show it."""
        assert isinstance(self.adaptive.model, EdgeModel)
        presence = self.adaptive.model.focus.presence(crops.float())[..., 0]
        return presence >= presence.amax(1, keepdim=True).clamp(max=SHOWS_SOMETHING)

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


@functools.lru_cache(1)
def _encoders(folder: Path, modified_ns: int) -> Encoders:
    return Encoders(folder)


def read_ahead(folder: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        _encoders(folder, (folder / WEIGHTS).stat().st_mtime_ns).read(path, checksum(path))
