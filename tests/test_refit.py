"""Training and quantizing again after corrections, and what a model has never seen."""

import shutil

import numpy as np
import pytest
import torch
from conftest import LENIENT
from synthetic import coloured_frame, write_colours

import foveate
from foveate.calibrate.quantization.report import Report
from foveate.edge.images import read_image, write_image
from foveate.edge.runtime.bundle import open_bundle
from foveate.edge.tracking.visits import Naming
from foveate.models.edge_preset import examples, frozen
from foveate.models.edge_preset.ridge import Ridge, Rows, fit_ridge, fit_without_each_fold


def stranger(rng):
    """Like a red one, but striped with yellow."""
    frame = coloured_frame("2", rng)
    frame[..., 1][(frame[..., 0] > 200) & (np.arange(160) // 4 % 2 == 0)] = 255
    frame[frame[..., 0] < 200] = 250, 250, 0
    return frame


@pytest.fixture
def again(tmp_path, photos, checkpoint, tiny_encoders):
    shutil.copytree(photos / "Train", tmp_path / "photos")
    shutil.copytree(checkpoint, tmp_path / "model")

    def train(out="model", **options):
        options = {"epochs": 2, **tiny_encoders, **options}
        return foveate.train(tmp_path / "photos", tmp_path / out, **options)

    return train


@pytest.fixture
def read(monkeypatch):
    """The pictures that the encoders read. Whole training is an error."""
    paths = []
    monkeypatch.setattr(examples, "read_image", lambda p: paths.append(p) or read_image(p))
    monkeypatch.setattr(frozen, "fit", lambda *_: 1 / 0)
    return paths


def changed_graphs(before, after):
    old, new = (open_bundle(folder).manifest.checksums for folder in (before, after))
    return {name.partition(".")[0] for name in new if new[name] != old.get(name)}


def test_a_new_class_is_uncertain_until_a_refit_learns_it(again, read, bundle, tmp_path):
    rng, model = np.random.default_rng(7), foveate.load(bundle)
    assert np.mean([model.classify(stranger(rng)).state == "uncertain" for _ in range(10)]) >= 0.8
    assert (
        np.mean([model.classify(coloured_frame("2", rng)).state == "2" for _ in range(20)]) >= 0.8
    )
    for number in range(10):
        write_image(tmp_path / f"photos/1 wasp/{number}.png", stranger(rng))
    examples.read_ahead(tmp_path / "model", sorted((tmp_path / "photos/1 wasp").iterdir())[:6])
    assert len(read) == 6
    report = again()
    assert len(read) == len(set(read)) == 10
    assert "is better than the old one" in report and "Pictures: 10 new." in report

    out = shutil.copytree(bundle, tmp_path / "bundle")
    foveate.quantize(tmp_path / "model", None, out, max_drop=LENIENT)
    assert changed_graphs(bundle, out).isdisjoint({"glance", "encode"})
    for name in (out, tmp_path / "model", tmp_path / "model/static"):
        model = foveate.api.load_any(name)
        assert np.mean([model.classify(stranger(rng)).label == "1 wasp" for _ in range(10)]) >= 0.9
        assert model.classify(coloured_frame("Grünfink", rng)).label == "Grünfink"


def test_moved_files_are_not_read_again_and_only_classifiers_change(
    again, read, jetson_bundle, tmp_path
):
    weights = (tmp_path / "model/weights.safetensors").read_bytes()
    assert again() == (tmp_path / "model/report.txt").read_text()
    (tmp_path / "photos/2/0.png").rename(tmp_path / "photos/10/moved.png")
    (tmp_path / "photos/2/1.png").unlink()
    report = again("second", earlier=tmp_path / "model")
    assert read == [] and "1 relabelled, 1 removed" in report and "within noise" in report
    assert (tmp_path / "model/weights.safetensors").read_bytes() == weights

    out = shutil.copytree(jetson_bundle, tmp_path / "bundle")
    kept = foveate.quantize(tmp_path / "second", None, out, "jetson", LENIENT)
    graphs = {name for name in changed_graphs(jetson_bundle, out) if "reference" not in name}
    assert graphs == {"glance-classifier", "encode-classifier"}
    assert kept.precisions == [v.name for v in open_bundle(jetson_bundle).manifest.variants]
    for precision in kept.precisions:
        foveate.load(out, backend="cpu", precision=precision)  # each passes its check


@pytest.mark.parametrize("options", [{"afresh": True}, {"max_drop": 5}, {"target": "pi"}])
def test_encoders_are_judged_again_when_the_question_changes(again, bundle, tmp_path, options):
    (tmp_path / "photos/2/1.png").unlink()
    again()
    out = shutil.copytree(bundle, tmp_path / "bundle")
    with pytest.raises(foveate.FoveateError, match="Give --data"):
        foveate.quantize(tmp_path / "model", None, out, **{"max_drop": LENIENT, **options})
    assert not isinstance(foveate.quantize(tmp_path / "model", None, out, max_drop=LENIENT), Report)


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda photos: None, {"afresh": True}),
        (lambda photos: None, {"seed": 1}),
        (lambda photos: write_colours(photos, 30, seed=9), {}),
        (lambda photos: (photos / "2").rename(photos / "none"), {}),
    ],
)
def test_what_a_refit_cannot_serve_is_trained_afresh(again, read, tmp_path, change, options):
    change(tmp_path / "photos")
    with pytest.raises(ZeroDivisionError):
        again(**options)


def test_one_pass_gives_the_fits_that_each_fold_would():
    torch.manual_seed(0)
    folds = torch.arange(60) % 5
    rows = Rows(torch.randn(60, 2, 7), torch.rand(60, 2), torch.randn(60, 2, 3), folds)
    for fold, layer in enumerate(fit_without_each_fold(rows, [3, 4], 0.2)):
        without = rows._replace(weights=rows.weights * (folds != fold)[:, None])
        fit_ridge(alone := Ridge(7, 3), [3, 4], [without], (0.2,))
        assert torch.allclose(layer.weight, alone.weight, atol=1e-4)


def test_something_of_no_class_is_an_uncertain_visitor_and_not_nothing():
    name = Naming(["none", "deer"], {}, foveate.Reporting())(np.array([0.04, 0.03]))
    assert name.label == "uncertain" and name.is_visitor
