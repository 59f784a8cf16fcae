"""Per-image tensors and fitted weights on disk, so that memory stays flat and work survives a kill.

Every entry is named by a hash of what it was made from. Processes share the chunks of a table
between them, so several machines need the folder on shared storage.
"""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load, save
from torch import Tensor, nn

from foveate.edge.errors import FoveateError
from foveate.edge.files import write_bytes
from foveate.edge.images import Image, read_image
from foveate.edge.progress import track
from foveate.models.dataset import Dataset

CHUNK = 32
BATCH = 8  # full-resolution frames in memory at once
HEAD_IMAGES, HEAD_VALUES, HELD_VALUES = 2048, 32_000_000, 250_000_000
Columns = dict[str, Tensor]


def span(chunk: int) -> slice:
    return slice(chunk * CHUNK, (chunk + 1) * CHUNK)


@dataclass(frozen=True)
class Table:
    folder: Path
    length: int
    device: torch.device

    @property
    def chunks(self) -> int:
        return math.ceil(self.length / CHUNK)

    def path(self, chunk: int) -> Path:
        return self.folder / f"{chunk:06}.safetensors"

    def chunk(self, chunk: int, widened: bool = True) -> Columns:
        stored = load(self.path(chunk).read_bytes())
        on_device = {name: column.to(self.device) for name, column in stored.items()}
        return {
            n: c.float() if widened and c.is_floating_point() else c for n, c in on_device.items()
        }

    def leading(self) -> Columns:
        """As many first rows as small heads need and memory allows, in the precision stored."""
        first = self.chunk(0, widened=False)
        rows = min(
            self.length, HEAD_IMAGES, HELD_VALUES // sum(c[0].numel() for c in first.values())
        )
        held = {name: c.new_empty(rows, *c.shape[1:]) for name, c in first.items()}
        for chunk in range(math.ceil(rows / CHUNK)):
            for name, column in self.chunk(chunk, widened=False).items():
                held[name][span(chunk)] = column[: rows - chunk * CHUNK]
        return held

    def __iter__(self) -> Iterator[Columns]:
        return map(self.chunk, range(self.chunks))

    def __repr__(self) -> str:
        return self.folder.name


def concatenate(parts: list[Columns]) -> Columns:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def select(columns: Columns, rows: slice | Tensor) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


class Cache:
    def __init__(self, folder: Path, data: Dataset, seed: int, accelerator: Accelerator) -> None:
        self.folder, self.data, self.seed, self.accelerator = folder, data, seed, accelerator
        self.device: torch.device = accelerator.device
        self._fingerprint = data.fingerprint()
        self.folds = torch.tensor(data.folds, device=self.device)

    def for_validation(self) -> "Cache":
        data = replace(self.data, samples=self.data.validation, folds=[], validation=[])
        return Cache(self.folder, data, self.seed, self.accelerator)

    def leading_chunks(self, values_per_image: int) -> range:
        """The chunks that small heads are fitted on: plenty for them, and bounded in memory."""
        images = min(len(self.data.samples), HEAD_IMAGES, HEAD_VALUES // values_per_image)
        return range(max(1, math.ceil(images / CHUNK)))

    def entry(self, name: str, made_from: object) -> Path:
        key = hashlib.sha256(repr((self._fingerprint, self.seed, made_from)).encode()).hexdigest()
        return self.folder / f"{name}-{key[:16]}"

    def table(
        self,
        name: str,
        doing: str,
        made_from: object,
        compute: Callable[[list[Image], Columns], Columns],
        *given: Table,
        reads_frames: bool = True,
        most: int | None = None,
    ) -> Table:
        """One row an image. `compute` gets a few frames, their `row` and their rows of `given`."""
        length = min(len(self.data.samples), most or len(self.data.samples))
        table = Table(self.entry(name, (made_from, given, length)), length, self.device)
        mine = range(self.accelerator.process_index, table.chunks, self.accelerator.num_processes)
        missing = [chunk for chunk in mine if not table.path(chunk).exists()]
        with ThreadPoolExecutor(torch.get_num_threads()) as readers, torch.no_grad():
            for done, chunk in enumerate(track(missing, doing, len(missing))):
                torch.manual_seed(self.seed * table.chunks + chunk)
                paths = [sample.path for sample in self.data.samples[span(chunk)]]
                known = {n: column for one in given for n, column in one.chunk(chunk).items()}
                known["row"] = chunk * CHUNK + torch.arange(len(paths), device=self.device)
                batches = (slice(start, start + BATCH) for start in range(0, len(paths), BATCH))
                parts = [
                    compute(
                        list(readers.map(read_image, paths[rows])) if reads_frames else [],
                        select(known, rows),
                    )
                    for rows in batches
                ]
                size = self._store(table.path(chunk), concatenate(parts))
                self._check_space(size * (len(missing) - done - 1))
        self.accelerator.wait_for_everyone()
        return table

    def fitted(self, name: str, made_from: object, module: nn.Module, fit: Callable) -> str:
        """Fit `module` on one process and load it on all. Returns the entry's name."""
        path = self.entry(name, made_from).with_suffix(".safetensors")
        if self.accelerator.is_main_process and not path.exists():
            torch.manual_seed(self.seed)
            fit()
            self._store(path, module.state_dict())
        self.accelerator.wait_for_everyone()
        module.load_state_dict(load(path.read_bytes()))
        return path.stem

    def _store(self, path: Path, columns: Columns) -> int:
        content = save({name: column.contiguous().cpu() for name, column in columns.items()})
        write_bytes(path, content)
        return len(content)

    def _check_space(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise FoveateError(
                f"The features need {needed / 1e9:.1f} GB more in {self.folder}, which has "
                f"{free / 1e9:.1f} GB free. Free some space, or give --cache on another disk."
            )
