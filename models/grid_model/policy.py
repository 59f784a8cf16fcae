"""Where to look next, and how closely.

The policy keeps a map of where the subject is. The glance draws it, and every fixation redraws
its own part more sharply. Each candidate crop on a grid of places and scales is scored by how
much of the map lies in its middle, and by how far it differs from the crops already taken.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models.crops import centres, spread

WINDOWS = (0.12, 0.3)  # deviations of the Gaussian windows, as shares of a crop's side
MAP_CUES = 2


class Policy(nn.Module):
    scales: Tensor
    windows: Tensor

    def __init__(self, rows: int, columns: int, scales: tuple[float, ...], steps: int) -> None:
        super().__init__()
        self.map_shape = (2 * rows, 2 * columns)
        self.grid = (len(scales), 2 * rows + 1, 2 * columns + 1)
        self.register_buffer("scales", torch.tensor(scales), persistent=False)
        self.register_buffer("windows", torch.tensor(WINDOWS), persistent=False)
        self.glance_level = nn.Parameter(torch.tensor([1.0, 0.0]))  # gain and offset of its logits
        self.focus_level = nn.Parameter(torch.tensor([1.0, 0.0]))
        self.trust = nn.Parameter(torch.tensor(2.0))  # in a fixation's map over the earlier one
        self.mass_weight = nn.Parameter(torch.full((steps, len(WINDOWS)), 0.5))
        self.scale_bias = nn.Parameter(-self.scales.log().repeat(steps, 1))
        self.centre_weight = nn.Parameter(torch.zeros(steps))
        self.novelty_weight = nn.Parameter(torch.ones(steps))

    def start(self, where: Tensor) -> tuple[Tensor, Tensor]:
        """The map, and each candidate's overlap with the crops taken so far."""
        fine = F.interpolate(where[:, None], self.map_shape, mode="bilinear")[:, 0]
        subject = (fine * self.glance_level[0] + self.glance_level[1]).sigmoid()
        return subject, subject.new_zeros(len(subject), *self.grid)

    def update(
        self, subject: Tensor, seen: Tensor, where: Tensor, box: Tensor, base: Tensor
    ) -> tuple[Tensor, Tensor]:
        found = (where * self.focus_level[0] + self.focus_level[1]).sigmoid()
        down, across = self._paint(box, 1, where.shape[1]), self._paint(box, 0, where.shape[2])
        trust = self.trust.sigmoid()
        covered = down.sum(2)[:, :, None] * across.sum(2)[:, None, :]
        subject = subject * (1 - trust * covered) + trust * (down @ found @ across.mT)
        return subject, torch.maximum(seen, self._overlap(box, base))

    def scores(self, step: int, subject: Tensor, seen: Tensor, base: Tensor) -> Tensor:
        """[batch, candidates]"""
        (x, width), (y, height) = self._axis(base, 0), self._axis(base, 1)
        down = self._window(y, height, self.map_shape[0])
        across = self._window(x, width, self.map_shape[1])
        mass = down @ subject[:, None, None] @ across.mT
        scores = ((mass + 1e-4).log() * self.mass_weight[step, :, None, None, None]).sum(1)
        off_centre = (y - 0.5).square()[..., :, None] + (x - 0.5).square()[..., None, :]
        scores = scores + self.scale_bias[step, :, None, None]
        scores = scores - 10 * self.centre_weight[step] * off_centre
        if step:
            scores = scores - self.novelty_weight[step].abs() * seen.square()
            # Reading the same pixels again can tell nothing new.
            scores = scores - 100 * (seen - 0.9).relu()
        return scores.flatten(1)

    def aims(self, candidate: Tensor, base: Tensor) -> Tensor:
        """(u, v, s) of one candidate for each frame."""
        _, rows, columns = self.grid
        x, y = torch.linspace(0, 1, columns), torch.linspace(0, 1, rows)
        table = torch.cartesian_prod(self.scales, y.to(self.scales), x.to(self.scales)).flip(1)
        chosen = table[candidate]
        middle, scale = chosen[:, :2], chosen[:, 2:]
        side = scale * base
        corner = ((middle - side / 2) / (1 - side).clamp(min=1e-3)).clamp(0, 1)
        return torch.cat([corner, scale], 1)

    def _axis(self, base: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Candidates' centres [batch, scales, places] and sides [batch, scales, 1]."""
        side = base[:, axis, None, None] * self.scales[:, None]
        places = torch.linspace(0, 1, self.grid[2 - axis], device=base.device)
        return torch.minimum(torch.maximum(places, side / 2), 1 - side / 2), side

    def _window(self, middle: Tensor, side: Tensor, cells: int) -> Tensor:
        """[batch, windows, scales, places, cells]"""
        distance = (centres(cells, side) - middle[..., None]) / side[..., None]
        falloff = -0.5 / self.windows.square()[:, None, None, None]
        return (distance.square()[:, None] * falloff).clamp(min=-20).exp()

    def _paint(self, box: Tensor, axis: int, tokens: int) -> Tensor:
        """The share of each map cell that each token covers: [batch, cells, tokens]."""
        cells = self.map_shape[1 - axis]
        half = (box[:, axis + 2] - box[:, axis])[:, None, None] / (2 * tokens)
        token, cell = spread(box, axis, tokens)[:, None], centres(cells, box)[:, None]
        return cells * _shared(token - half, token + half, cell - 0.5 / cells, cell + 0.5 / cells)

    def _overlap(self, box: Tensor, base: Tensor) -> Tensor:
        """Each candidate's intersection over union with `box`."""
        (x, width), (y, height) = self._axis(base, 0), self._axis(base, 1)
        x0, y0, x1, y1 = box[:, :, None, None].unbind(1)
        across = _shared(x - width / 2, x + width / 2, x0, x1)
        down = _shared(y - height / 2, y + height / 2, y0, y1)
        both = down[..., :, None] * across[..., None, :]
        return both / ((width * height + (x1 - x0) * (y1 - y0))[..., None] - both)


def _shared(low: Tensor, high: Tensor, other_low: Tensor, other_high: Tensor) -> Tensor:
    return (torch.minimum(high, other_high) - torch.maximum(low, other_low)).relu()


def presence(where: Tensor) -> Tensor:
    """How surely, and over how much of a picture, the subject shows."""
    cells = where.flatten(1)
    return torch.stack([(cells.amax(1) / 2).sigmoid(), cells.sigmoid().mean(1).sqrt()], 1)
