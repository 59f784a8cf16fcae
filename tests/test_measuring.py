import json

import numpy as np
import pytest
import torch
from fakes import RedSpotter
from simulation import generated_trace

import foveate
from foveate import library
from foveate.calibrate import benchmark, evaluation, export
from foveate.calibrate.photos import sample_photos
from foveate.edge.images import read_image
from foveate.edge.runtime.backends import replay
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.models import checkpoint as checkpoints
from foveate.models import curves, labelling
from foveate.models.backend import TorchBackend, graph_inputs, torch_steps
from foveate.models.layers import StopHeads
from foveate.models.stopping import Rollouts, fit_to_gain


def test_the_export_check_catches_a_wrong_graph(bundle, checkpoint):
    model = checkpoints.load(checkpoint).model
    examples = graph_inputs(torch_steps(model), sample_photos())["head1"]
    graph = OrtGraph(bundle / "head1.float.onnx")
    export.check("head1", graph, replay.record(TorchBackend(model), {"head1": examples})["head1"])
    model.fusion.log_sharpness.data += 0.1
    with pytest.raises(foveate.FoveateError, match="differs from torch in logits"):
        export.check(
            "head1", graph, replay.record(TorchBackend(model), {"head1": examples})["head1"]
        )


def test_sequential_and_simulated_exits_agree_with_classify(bundle, photos):
    recognizer = foveate.load(bundle)
    samples, _ = labelling.evaluation_samples(photos, recognizer.labels, [])
    tau = float(np.median(evaluation.measure(recognizer, samples, 1).trace.stop_scores[:, 0]))
    measured = evaluation.measure(recognizer, samples, tau)
    for each, exits in measured.exits.items():
        assert np.array_equal(exits, measured.trace.exits(each))
    taken = [len(recognizer.classify(read_image(s.path), tau).fixations) for s in samples]
    assert taken == measured.exits[tau].tolist() and len(set(taken)) > 1


def test_eval_and_bench(cli, bundle, checkpoint, photos, tmp_path):
    done = cli("eval", bundle, photos, "--json", "--tau=1", "--threads=2", "--report", tmp_path)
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
    said = cli(*arguments, "--cascade", tmp_path / "static", "--cascade", bundle).stdout
    assert "peak resident memory" in said and "share sent on" in said


def test_a_cascade_pays_for_its_second_network_only_where_the_first_is_unsure():
    ours = RedSpotter().recognizer()
    small = benchmark._Contender("small", ours, None, [(1, 0, 0, 0.95), (1, 0, 0, 0.35)])
    large = benchmark._Contender("large", ours, None, [(10, 0, 1, 1), (20, 0, 1, 1)])
    found = {
        e.tau: (e.latency_ms, e.top1) for e in benchmark._cascade([small, large], ours, [0, 1])
    }
    assert (found[0.3], found[0.4]) == ((1, 50), (11, 100))


def test_a_checkpoint_scores_the_same_in_torch_and_exported(checkpoint, photos, monkeypatch):
    in_torch = foveate.evaluate(checkpoint / "static", photos)
    monkeypatch.setattr(library, "WORTH_EXPORTING_GMACS", 0)
    exported = foveate.evaluate(checkpoint / "static", photos)
    assert in_torch.model.endswith("(torch)") and exported.model.endswith("(float)")
    assert (exported.top1, exported.confusions) == (in_torch.top1, in_torch.confusions)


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
    rollouts, stops = (
        Rollouts(0 * kind, logits, cues, torch.ones(300, 1), torch.ones(300, 1, 4)),
        StopHeads(1, 3, True),
    )
    fit_to_gain(stops, rollouts, torch.ones(2))
    assert rollouts.trace(stops).exits(0.5)[:3].tolist() == [0, 1, 0]
