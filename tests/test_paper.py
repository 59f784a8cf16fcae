import msgspec
import numpy as np
import pytest
import torch
from synthetic import write_video
from torch.optim.optimizer import register_optimizer_step_pre_hook

import foveate
from foveate.edge.images import find_files, read_image
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import cumulative_costs
from foveate.models import checkpoint, dataset, machine, training
from foveate.models.backend import graph_costs
from foveate.models.cache import Cache
from foveate.models.edge_preset.model import EdgeModel
from foveate.models.layers import Foveation
from foveate.models.paper_preset import ppo, stages
from foveate.models.paper_preset.layers import WriteBack
from foveate.models.paper_preset.model import PaperModel, published_geometry
from foveate.models.paper_preset.objective import PaperObjective
from foveate.models.paper_preset.recipes import Recipe
from foveate.models.rollout import HostFrames, rollout
from foveate.models.spec import VARIANTS, PaperShape, SearchShape, Spec
from foveate.models.targets import Targets
from foveate.models.trainer import Objective, Schedule, Trainer

SMALL = PaperShape(32, 2, 1, 1, 2, 8, (8, 32, 16))
RECIPE = Recipe(4, 3, 2e-3, 1, 1e-4, warm_start=False, policy_rate=1e-3)
FRAMES = list(np.random.default_rng(0).integers(0, 255, (2, 200, 300, 3), dtype=np.uint8))


def small_spec(variant, shape=SMALL, labels=("a", "b", "c")):
    switches = VARIANTS[variant]
    geometry = Geometry((32, 32), 2, 32, 0.4, 0.6 if switches.detail else None)
    return Spec(shape, list(labels), geometry, switches)


def rolled_out(model):
    with torch.no_grad():
        return rollout(model.eval(), HostFrames(FRAMES, model.spec.geometry, torch.device("cpu")))


@pytest.mark.parametrize(("variant", "proxy"), [("Orig", 5.5), ("Full+EE", 9.9)])
def test_encoder_cost_is_as_published(variant, proxy):
    switches = VARIANTS[variant]
    model = PaperModel(Spec(PaperShape(), ["a", "b"], published_geometry(switches), switches))
    gmacs, _ = graph_costs(model)
    encoder_only = dict.fromkeys(gmacs, 0) | dict.fromkeys(
        ["glance", "encode"], round(gmacs["encode"], 1)
    )
    assert cumulative_costs(model.spec.geometry, encoder_only)[-1] == pytest.approx(proxy)
    assert proxy + 1 < cumulative_costs(model.spec.geometry, gmacs)[-1] < proxy + 2


@pytest.mark.parametrize(("variant", "side"), [("Orig", 80), ("+S", 200)])
def test_s_changes_the_field_of_view_only_with_its_switch(variant, side):
    model = PaperModel(small_spec(variant))
    torch.nn.init.constant_(model.policy.output.bias, 20)
    _, boxes = rolled_out(model)
    assert (boxes[0][0] * torch.tensor([300, 200, 300, 200])).round().tolist() == [
        300 - side,
        200 - side,
        300,
        200,
    ]


def test_foveation_keeps_the_core_and_softens_the_rim_as_s_grows():
    crop = torch.from_numpy(FRAMES[0][None, :64, :64])
    outputs = [Foveation(64, 0.5, 2)(crop, torch.tensor([[s]])) for s in (0.5, 1.0, 2.0)]
    changes = [(output - crop).abs() for output in outputs]
    assert changes[0].max() == changes[2][:, 24:40, 24:40].max() == 0
    torch.testing.assert_close(changes[2][:, :4].mean(), 3 * changes[1][:, :4].mean())
    assert changes[2][:, :4].mean() > 40


@pytest.mark.parametrize("preset", ["paper", "edge"])
def test_an_untrained_detail_switch_changes_nothing_and_foveation_does(preset, tiny_encoders):
    def logits(variant, gate=0.0):
        torch.manual_seed(0)
        if preset == "paper":
            model = PaperModel(small_spec(variant))
        else:
            shape = SearchShape(*tiny_encoders.values())
            model = EdgeModel(small_spec(variant, shape), pretrained=True)
        getattr(model, "fusion", model).detail_gate.data.fill_(gate)
        return rolled_out(model)[0][-1].logits

    assert torch.equal(logits("+S"), logits("+S+D"))
    assert not torch.allclose(logits("+S"), logits("+S+D", gate=1.0))
    assert not torch.allclose(logits("+S"), logits("+S+F"))


def test_write_back_reaches_only_the_cells_around_the_crop():
    top_right = torch.tensor([[0.8, 0.0, 1.0, 0.2]])
    written = WriteBack(4)(torch.ones(1, 49, 4), top_right)[0, :, 0].view(7, 7)
    assert written[:2, 5:].min() > 0
    assert written[4:].abs().max() == written[:, :3].abs().max() == 0


def test_advantages_follow_the_published_discounts():
    found = ppo.advantages(torch.tensor([[1.0, 2.0]]), torch.tensor([[0.5, 1.0]]))
    assert found[0].tolist() == pytest.approx([1 + 0.5 * 1 - 0.5 + 0.5 * 0.84 * 1, 1])


def train_small(photos, folder):
    data = dataset.labelled(photos, 0).with_validation()
    cache = Cache(folder, data, 0, machine.accelerator())
    torch.manual_seed(0)
    model = PaperModel(small_spec("Full+EE", labels=data.labels)).to(cache.device)
    targets = Targets(cache, None), Targets(cache.for_validation(), None)
    return model, stages.fit(model, RECIPE, *targets, version="small")


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    return train_small(photos, tmp_path_factory.mktemp("cache"))


def test_an_interrupted_run_goes_on_from_its_last_save(trained, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("foveate.models.trainer.SAVE_EVERY_S", 0)
    batches, forward = [], PaperObjective.forward

    def interrupted_once(self, *arguments):
        batches.append(arguments[-1])
        if len(batches) == 21:
            raise KeyboardInterrupt
        return forward(self, *arguments)

    monkeypatch.setattr(PaperObjective, "forward", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train_small(photos, tmp_path)
    model, _ = train_small(photos, tmp_path)
    assert int(batches[20] * RECIPE.epochs) == int(batches[21] * RECIPE.epochs) == 2
    assert model.policy.output.weight.abs().max() > 0  # though no epoch has ten batches
    torch.testing.assert_close(model.state_dict(), trained[0].state_dict())


def test_its_bundle_matches_torch_and_runs_on_a_video(trained, photos, tmp_path):
    saved = training.finish(*trained, "images", {np.inf: 0}).checkpoint
    checkpoint.save(saved, tmp_path / "paper")
    foveate.quantize(tmp_path / "paper", photos, tmp_path / "bundle")
    frames = [read_image(path) for path in find_files(photos / "TEST")]
    model, recognizer = saved.model, foveate.load(tmp_path / "bundle")
    with torch.no_grad():
        steps, _ = rollout(model, HostFrames(frames, model.spec.geometry, torch.device("cpu")))
    scores = torch.cat([step.stop for step in steps], 1).sigmoid()
    ranked = scores[:, :2].flatten().sort().values
    widest_gap = ranked.diff().argmax()
    for tau in (0, ranked[widest_gap : widest_gap + 2].mean().item(), 1):
        for row, frame in enumerate(frames):
            simulated = next((t for t in range(2) if scores[row, t] >= tau), 2)
            result = recognizer.classify(frame, tau)
            assert len(result.fixations) == simulated
            wanted = steps[simulated].logits[row].softmax(0)[result.class_index].item()
            assert result.confidence == pytest.approx(wanted, abs=1e-3)
    video = write_video(tmp_path / "clip.avi", frames)
    whole = foveate.Reporting(whole_frame=True)
    with foveate.run(tmp_path / "bundle", video, tau=1, every_frame=True, reporting=whole) as loop:
        assert [len(result.fixations) for result in loop] == [2] * 18


def test_every_variant_survives_its_description():
    for name in VARIANTS:
        spec = small_spec(name)
        assert (
            msgspec.json.decode(msgspec.json.encode(spec), type=Spec).summary() == f"paper {name}"
        )


def test_it_distills_from_a_timm_classifier(photos, tmp_path, tiny_encoders, monkeypatch):
    monkeypatch.setattr(
        training, "PaperShape", lambda **_: msgspec.structs.replace(SMALL, patch=28)
    )
    options = {"preset": "paper", "recipe": "scratch", "epochs": 1, "batch_size": 16}
    report = foveate.distill(photos, tiny_encoders["glance_encoder"], tmp_path / "out", **options)
    assert "paper Full+EE" in report and "held-out images" in report
    assert checkpoint.load(tmp_path / "out").model.spec.labels[:2] == ["tench", "goldfish"]


def test_fp16_gradients_are_unscaled_once_in_every_stage(photos, tmp_path, monkeypatch):
    accelerator, norms = machine.accelerator(), []
    accelerator.scaler, accelerator.native_amp = torch.amp.GradScaler("cpu", 1024), True
    monkeypatch.setattr(type(accelerator), "mixed_precision", "fp16")
    monkeypatch.setattr(type(accelerator), "prepare_model", lambda _, model, **__: model)

    class Slope(Objective):
        def forward(self, *_):
            return 3 * self.model.weight.sum()

        def is_pretrained(self, name):
            return True

    model = torch.nn.Linear(1, 1, bias=False)
    model.spec = small_spec("Orig")
    cache = Cache(tmp_path, dataset.labelled(photos, 0), 0, accelerator)
    trainer = Trainer(Slope(model), Targets(cache, None), stages.PHOTOGRAPHS)
    with register_optimizer_step_pre_hook(lambda *_: norms.append(model.weight.grad.item())):
        for stage in ("first", "second"):
            trainer.run(stage, Schedule(21, 1, 1e-3, 1), "")
    assert norms == pytest.approx([3] * 4)
