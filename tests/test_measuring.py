import json

import numpy as np
import onnx
import pytest
import torch
from simulation import generated_trace

import foveate
from foveate.calibrate import evaluation, export, int8, precision
from foveate.calibrate.photos import sample_photos
from foveate.edge.bundle import open_bundle
from foveate.edge.geometry import Geometry
from foveate.edge.images import find_files, read_image
from foveate.edge.ort_backend import OrtGraph
from foveate.models import checkpoint as checkpoints
from foveate.models import curves, folders
from foveate.models.backend import TorchBackend, graph_inputs, torch_steps
from foveate.models.layers import StopHeads
from foveate.models.spec import EdgeShape, Spec
from foveate.models.stopping import Rollouts, fit_to_gain


def test_a_bundle_replays_its_reference_and_holds_no_local_paths(bundle):
    variant = open_bundle(bundle).variant
    with np.load(bundle / variant.reference) as stored:
        for name, graph in variant.graphs.items():
            inputs, outputs = (
                {
                    key.split(".")[-1]: stored[key]
                    for key in stored
                    if key.startswith(f"{name}.1.{side}")
                }
                for side in ("in", "out")
            )
            found = OrtGraph(bundle / graph.file)(inputs)
            assert found.keys() == outputs.keys()
            assert all(np.allclose(found[key], outputs[key], atol=1e-4) for key in found)
            assert b"site-packages" not in (bundle / graph.file).read_bytes()
            assert onnx.load(bundle / graph.file).ir_version == export.IR_VERSION


def test_the_export_check_catches_a_wrong_graph(bundle, checkpoint):
    model = checkpoints.load(checkpoint).model
    examples = graph_inputs(torch_steps(model), sample_photos())["head1"]
    graph = OrtGraph(bundle / "head1.float.onnx")
    export.check("head1", graph, TorchBackend(model), examples)
    model.fusion.log_sharpness.data += 0.1
    with pytest.raises(foveate.FoveateError, match="differs from torch in logits"):
        export.check("head1", graph, TorchBackend(model), examples)


@pytest.fixture(scope="module")
def exported_convnext(tmp_path_factory, tiny_encoders):
    spec = Spec(EdgeShape("test_convnext.r160_in1k"), list("abc"), Geometry((64, 64)))
    torch.manual_seed(0)
    model = checkpoints.build(spec, pretrained=True)
    model.reader.classifier.weight.data *= 50
    return export.export(model, sample_photos(), tmp_path_factory.mktemp("exported")), spec.geometry


@pytest.mark.parametrize(
    ("milliseconds", "lost", "kept"), [((9, 5), 0.2, True), ((9, 5), 3, False), ((5, 9), 0, False)]
)
def test_int8_is_kept_only_if_faster_and_accurate(
    exported_convnext, photos, monkeypatch, milliseconds, lost, kept
):
    monkeypatch.setattr(precision, "_milliseconds", lambda *_: milliseconds)
    monkeypatch.setattr(precision.Trial, "points_lost", lambda *_: lost)
    chosen = precision.by_trial(*exported_convnext, list(find_files(photos))[:8])
    assert (chosen["glance"].precision != int8.FLOAT) == kept


def test_the_trial_measures_the_loss_from_a_broken_graph(exported_convnext, photos):
    exported, geometry = exported_convnext
    right = OrtGraph(exported["glance"])
    trial = precision.Trial({"glance": right}, geometry, list(find_files(photos)))
    assert trial.points_lost({"glance": right}, 0) == 0
    assert trial.points_lost({"glance": lambda x: {"logits": -right(x)["logits"]}}, 0) > 20


def test_sequential_and_simulated_exits_agree_with_classify(bundle, photos):
    recognizer = foveate.load(bundle)
    samples = folders.evaluation_samples(photos, recognizer.labels, [])
    tau = float(np.median(evaluation.measure(recognizer, samples, 1).trace.stop_scores[:, 0]))
    measured = evaluation.measure(recognizer, samples, tau)
    for each, exits in measured.exits.items():
        assert np.array_equal(exits, measured.trace.exits(each))
    taken = [len(recognizer.classify(read_image(s.path), tau).fixations) for s in samples]
    assert taken == measured.exits[tau].tolist() and len(set(taken)) > 1


def test_eval_and_bench(cli, bundle, checkpoint, photos, tmp_path):
    done = cli("eval", bundle, photos, "--json", "--tau=1", "--report", tmp_path)
    found = json.loads(done.stdout)
    assert (found["images"], found["top1"], found["fixations"], len(found["steps"])) == (
        18,
        100,
        4,
        5,
    )
    assert "exits really taken" in cli("eval", bundle, photos).stdout
    foveate.quantize(checkpoint / "static", photos, tmp_path / "static")
    arguments = "bench", bundle, photos, "--baseline", tmp_path / "static", "--tau=1"
    found = json.loads(cli(*arguments, "--json", "--plot", tmp_path / "bench.png").stdout)
    ours, (rival,) = found["ours"][-1], found["baselines"]
    assert ours["against"][rival["name"]]["speedup"] == rival["latency_ms"] / ours["latency_ms"]
    assert (ours["top1"], ours["fixations"]) == (100, 4)
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "bench.png",
        "curve.png",
        "fixations.png",
    }
    assert "peak resident memory" in cli(*arguments).stdout


def test_curves():
    assert curves.area(np.array([[1, 50], [2, 70], [5, 70]])) == pytest.approx(67.5, abs=0.01)
    ours, theirs = np.arange(100) < 60, np.arange(100) < 50
    assert curves.paired_difference(ours, theirs) == pytest.approx((10, 1.96 * 3))
    trace = generated_trace(np.random.default_rng(0), 2000)
    rules = curves.stop_rule_curves(trace, [1, 2, 3, 4, 5])
    assert curves.area(rules["learned"]) > curves.area(rules["fixed steps"])


def test_stop_heads_learn_to_go_on_only_where_looking_again_helps():
    kind = torch.arange(300) % 3  # right at once, right after a look, never right
    right = torch.stack([kind == 0, kind < 2], 1)
    logits = 8 * torch.stack([right, ~right], 2).float()
    cues = torch.eye(3)[kind][:, None].expand(-1, 2, -1)
    rollouts, stops = Rollouts(0 * kind, logits, cues, torch.ones(300, 1)), StopHeads(1, 3, True)
    fit_to_gain(stops, rollouts)
    assert rollouts.trace(stops).exits(0.5)[:3].tolist() == [0, 1, 0]
