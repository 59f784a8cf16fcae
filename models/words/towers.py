"""SigLIP's two towers. The text tower only ever runs on the workstation."""

import math
from collections.abc import Sequence

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

from foveate.models import hub
from foveate.models.layers import Normalize

REGISTERS = 4
TEXT_BATCH = 64

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class TextTower:
    def __init__(self, name: str) -> None:
        with hub.downloading(name):
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = transformers.SiglipModel.from_pretrained(name)
        self._encoder, self._length = (
            model.text_model,
            model.config.text_config.max_position_embeddings,
        )
        self.logit_scale = float(model.logit_scale.detach().exp())
        self._known: dict[str, Tensor] = {}

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        options = {"padding": "max_length", "truncation": True, "max_length": self._length}
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        for start in range(0, len(new), TEXT_BATCH):
            batch = new[start : start + TEXT_BATCH]
            tokens = self._tokenizer(batch, return_tensors="pt", **options)["input_ids"]
            embeddings = F.normalize(self._encoder(tokens).pooler_output)
            self._known.update(zip(batch, embeddings, strict=True))
        return torch.stack([self._known[text] for text in texts])


class ImageTower(nn.Module):
    """Reads a smaller picture than it was trained on, for a fraction of the work.

    SigLIP keeps its summary of the picture in a few patches that it uses as registers (Darcet et
    al. 2024), and their position embeddings are far longer than the rest. Interpolation blurs
    them away, and accuracy collapses. So they are kept whole, as extra tokens.
    """

    positions: Tensor
    patches: Tensor  # the patch that each token reads

    def __init__(self, name: str, side: int, pretrained: bool) -> None:
        """Without `pretrained` it is SigLIP's base size, and waits for a checkpoint's weights."""
        super().__init__()
        if pretrained:
            with hub.downloading(name):
                loaded = transformers.SiglipVisionModel.from_pretrained(name)
        else:
            loaded = transformers.SiglipVisionModel(transformers.SiglipVisionConfig())
        self.encoder, self.width = loaded.eval(), int(loaded.config.hidden_size)
        self.normalize = Normalize((0.5,) * 3, (0.5,) * 3)
        trained = self.encoder.embeddings.position_embedding.weight.detach()
        old, new = math.isqrt(len(trained)), side // loaded.config.patch_size
        registers = trained.norm(dim=1).topk(REGISTERS).indices
        plain = trained.index_copy(0, registers, trained[registers - 1])
        grid = F.interpolate(plain.T.reshape(1, -1, old, old), (new, new), mode="bilinear")
        under = registers // old * new // old * new + registers % old * new // old
        self.register_buffer("positions", torch.cat([grid.flatten(2)[0].T, trained[registers]]))
        self.register_buffer("patches", torch.cat([torch.arange(new**2), under]))

    def forward(self, pictures: Tensor) -> Tensor:
        tower = self.encoder
        cells = tower.embeddings.patch_embedding(self.normalize(pictures)).flatten(2).mT
        tokens = cells.index_select(1, self.patches) + self.positions
        for layer in tower.encoder.layers:
            tokens = layer(tokens, None)
        return F.normalize(tower.head(tower.post_layernorm(tokens)).float())
