"""A timm encoder's summary of a picture, and its maps of features."""

import inspect

import torch
from torch import Tensor, nn

from foveate.edge.errors import FoveateError
from foveate.models import hub
from foveate.models.layers import Normalize
from foveate.models.spec import Levels

SMALL_ENCODER = 10_000_000  # parameters


class Backbone(nn.Module):
    def __init__(
        self, name: str, size: tuple[int, int], levels: Levels, pretrained: bool, classifies: bool
    ) -> None:
        """If it `classifies`, the encoder's own classifier is kept, and its summary is logits."""
        super().__init__()
        self.encoder = hub.create(name, size, pretrained)
        configuration = self.encoder.pretrained_cfg
        self.normalize = Normalize(configuration["mean"], configuration["std"])
        self.keeps_classifier = classifies
        self.is_small = sum(p.numel() for p in self.encoder.parameters()) < SMALL_ENCODER
        self.blocks: list[int] = []  # whose outputs are the maps; none for the last map alone
        blank = torch.zeros(1, size[1], size[0], 3)
        try:
            with torch.no_grad():
                self.blocks = self._choose_blocks(blank, levels)
                # The widest layers are the last, and a small crop's class shows before them.
                self.summarises = classifies or not self.blocks or levels == "deep"
                summary, maps = self.backbone(blank)
        except (AssertionError, AttributeError, RuntimeError) as error:
            raise FoveateError(
                f"{name} gives no map of features at {size[0]}x{size[1]} px: {error}"
            ) from error
        self.summary_width, self.widths = summary.shape[1], [level.shape[1] for level in maps]
        self.rows, self.columns = maps[0].shape[2:]
        if not classifies:
            self.encoder.reset_classifier(0)

    def _intermediates(self, pictures: Tensor, blocks: list[int] | None) -> list[Tensor]:
        forward = self.encoder.forward_intermediates
        every = (
            {"extra_blocks": True}
            if "extra_blocks" in inspect.signature(forward).parameters
            else {}
        )
        return forward(
            self.normalize(pictures), blocks, stop_early=True, intermediates_only=True, **every
        )

    def _choose_blocks(self, blank: Tensor, levels: Levels) -> list[int]:
        if levels == "last" or not hasattr(self.encoder, "forward_intermediates"):
            return []
        maps, last = (
            self._intermediates(blank, None),
            self.encoder.forward_features(self.normalize(blank)),
        )
        strides = [round(blank.shape[1] / level.shape[2]) for level in maps]
        if (
            not {8, 16, 32} <= set(strides)
            or last.shape != maps[-1].shape
            or not last.equal(maps[-1])
        ):
            return []
        first_16, first_32 = strides.index(16), strides.index(32)
        deep = [first_32 - 1, len(maps) - 1]
        return {"fine": [first_16 - 1, first_16], "deep": deep, "all": [first_16 - 1, *deep]}[
            levels
        ]

    def backbone(self, pictures: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The summary, and maps [batch, channels, rows, columns] with the finest first."""
        if self.blocks:
            maps = self._intermediates(pictures, self.blocks)
            return self._summary(maps[-1]), maps
        last = cells = self.encoder.forward_features(self.normalize(pictures))
        if last.ndim == 3:
            rows, columns = self.encoder.patch_embed.grid_size
            cells = last[:, -rows * columns :].unflatten(1, (rows, columns))
        if last.ndim == 3 or getattr(self.encoder, "output_fmt", "NCHW") == "NHWC":
            cells = cells.permute(0, 3, 1, 2)
        return self._summary(last), [cells]

    def _summary(self, last: Tensor) -> Tensor:
        if not self.summarises:
            return last[:, :0, 0, 0]
        return self.encoder.forward_head(last, pre_logits=not self.keeps_classifier)


def joined(parts: list[Tensor]) -> Tensor:
    """Side by side, without any that is empty, which some runtimes refuse."""
    return torch.cat([part for part in parts if part.shape[1]], 1)
