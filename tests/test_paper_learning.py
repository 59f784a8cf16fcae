import numpy as np
import torch
from synthetic import STRIPES, striped_frame, write_stripes

from foveate.edge.runtime.geometry import Geometry
from foveate.models import dataset, machine
from foveate.models.batches import Augmentation
from foveate.models.cache import Cache
from foveate.models.paper_preset import stages
from foveate.models.paper_preset.model import PaperModel
from foveate.models.paper_preset.recipes import Recipe
from foveate.models.rollout import HostFrames, rollout
from foveate.models.spec import VARIANTS, PaperShape, Spec
from foveate.models.targets import Targets

SHAPE = PaperShape(32, 2, 1, 1, 2, 6, (8, 64, 32))
GEOMETRY = Geometry((24, 24), max_fixations=1, crop_size=24, base_side=1 / 3)


def test_ppo_learns_to_look_where_the_evidence_is(tmp_path):
    data = dataset.labelled(write_stripes(tmp_path / "data", 400), 0).with_validation()
    cache = Cache(tmp_path / "cache", data, 0, machine.accelerator())
    torch.manual_seed(0)
    model = PaperModel(Spec(SHAPE, data.labels, GEOMETRY, VARIANTS["Orig"]))
    recipe = Recipe(32, 24, 2e-3, 0, 0, warm_start=False, policy_rate=1e-3)
    targets = Targets(cache, None), Targets(cache.for_validation(), None)
    stages.fit(model, recipe, *targets, version="toy", augmentation=Augmentation(1.0))

    rng = np.random.default_rng(1)
    truth = torch.arange(400) % 2
    pictures = [striped_frame(STRIPES[label], rng) for label in truth]
    frames = HostFrames(pictures, GEOMETRY, cache.device)

    def top1(choose, step=1):
        with torch.no_grad():
            logits = rollout(model, frames, choose)[0][step].logits.cpu()
        return (logits.argmax(1) == truth).float().mean().item()

    def aiming(actions):
        return lambda *_: model.aim_of(actions.to(cache.device))

    glance, learned = top1(None, step=0), top1(None)
    random, centre = top1(aiming(torch.rand(400, 2))), top1(aiming(torch.full((400, 2), 0.5)))
    print(f"glance {glance:.3f} learned {learned:.3f} random {random:.3f} centre {centre:.3f}")
    assert learned > 0.9
    assert learned > max(glance, random, centre) + 0.2
