import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import onnx
import pytest
import torch
from fakes import RedSpotter
from onnx import TensorProto, numpy_helper
from simulation import generated_trace
from synthetic import coloured_frame, write_video

import foveate
from foveate import library
from foveate.calibrate import bundling, export
from foveate.calibrate.photos import sample_photos
from foveate.calibrate.quantization import (
    gate,
    int8,
    lint,
    precision,
    quantizer,
    samples,
    smoothing,
    trial,
)
from foveate.calibrate.quantization.editing import Editable
from foveate.calibrate.quantization.layers import find_layers, watch_layers
from foveate.calibrate.quantization.report import report_text
from foveate.edge.files import checksum
from foveate.edge.images import write_image
from foveate.edge.runtime.backends import replay
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.backends.replay import mismatch, read_reference, write_reference
from foveate.edge.runtime.bundle import TauRow, TauTable, open_bundle
from foveate.edge.runtime.geometry import Geometry
from foveate.edge.runtime.steps import Graphs, Steps
from foveate.models import checkpoint as checkpoints
from foveate.models import curves
from foveate.models.backend import graph_inputs
from foveate.models.folders import Sample
from foveate.models.spec import EdgeShape, Spec

SPEC = Spec(EdgeShape("mobilenetv3_large_100.ra_in1k"), ["2", "10", "Grünfink"], Geometry((64, 64)))


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    """The real network, whose channels are as uneven as any."""
    model = checkpoints.timm_classifier(SPEC.shape.glance_encoder)
    exported = export.export(model, sample_photos(), tmp_path_factory.mktemp("mobilenet"))
    path = exported.graphs["glance"]
    floats = Graphs({"glance": OrtGraph(path)})
    frames = [p[y:, x:][:250, :250] for p in sample_photos() for x in (0, 70, 140) for y in (0, 50)]
    met = graph_inputs(Steps(floats, model.spec.geometry), frames)
    return precision.Chooser(path, trial.Trial("glance", floats, met, TauTable(1, [], "")))


def error_of(content, chooser):
    return np.mean(
        [mismatch(OrtGraph(content)(x)["logits"], y["logits"]) for x, y in chooser.trial.few()]
    )


def test_smoothing_keeps_the_function_and_lowers_the_error_of_int8(mobilenet):
    scheme = int8.TENSORRT

    def watched(graph):
        examples = mobilenet.trial.examples
        return watch_layers(graph, find_layers(graph), examples)

    plain = Editable(mobilenet.path)
    names = {layer.output for layer in find_layers(plain)}
    smoothed = smoothing.smooth(plain, names, watched(plain), scheme.weight_levels)
    assert error_of(smoothed.serialize(), mobilenet) < 1e-4
    before, after = (
        error_of(int8.Rewriter(g, scheme, watched(g)).rewrite(names).serialize(), mobilenet)
        for g in (plain, smoothed)
    )
    assert after < 0.8 * before


def test_sensitive_layers_stay_in_float(mobilenet):
    lenient, strict = (mobilenet.in_int8(int8.TENSORRT, points) for points in (50, 0.5))
    assert lenient.int8_share == 1 and 0.25 < strict.int8_share < 1
    assert error_of(strict.content, mobilenet) < 0.7 * error_of(lenient.content, mobilenet)
    assert lint.tensorrt_faults(onnx.load_from_string(strict.content)) == []
    assert mobilenet.in_int8(int8.TENSORRT, 0) is None


@pytest.mark.parametrize(("times", "kept"), [((9, 5), "int8-static"), ((5, 9), "float")])
def test_on_this_cpu_int8_stays_only_if_faster(mobilenet, monkeypatch, times, kept):
    monkeypatch.setattr(precision, "milliseconds", lambda *_: times)
    assert mobilenet.fastest_here(100).precision == kept


def test_fp16_leaves_out_what_would_overflow(tmp_path):
    class Loud(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(80, 80) for _ in range(4))

        def forward(self, x):
            first, second, third, fourth = self.layers
            return fourth(third(second(first(x).relu() * 3000) * 3000).tanh())

    path, example = tmp_path / "loud.onnx", torch.ones(1, 80)
    torch.onnx.export(Loud().eval(), (example,), path, input_names=["x"], opset_version=19)
    chooser = precision.Chooser(path, type("Trial", (), {"examples": [{"x": example.numpy()}]}))
    model = onnx.load_from_string(chooser.in_half().content)
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    halves = [
        types[n.input[1]] == TensorProto.FLOAT16 for n in model.graph.node if n.op_type == "Gemm"
    ]
    assert halves == [True, True, False, True]


def weight_of(model, operator, index, value):
    name = next(node for node in model.graph.node if node.op_type == operator).input[index]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(value(numpy_helper.to_array(tensor)), name))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda m: setattr(m.opset_import[0], "version", 20), "17 to 19"),
        (lambda m: setattr(m, "ir_version", 10), "IR version"),
        (lambda m: weight_of(m, "QuantizeLinear", 2, lambda zero: zero + 1), "int8 zeros"),
        (lambda m: weight_of(m, "QuantizeLinear", 2, lambda z: z.astype("uint8")), "int8 zeros"),
        (lambda m: weight_of(m, "QuantizeLinear", 1, lambda scale: 0 * scale), "positive"),
    ],
)
def test_the_lint_names_what_tensorrt_would_refuse(jetson_bundle, spoil, words):
    model = onnx.load(
        jetson_bundle / open_bundle(jetson_bundle).manifest.variants[0].graphs["glance"].file
    )
    assert lint.tensorrt_faults(model) == []
    spoil(model)
    assert words in " ".join(lint.tensorrt_faults(model))


def test_the_lint_refuses_onnx_runtimes_own_forms(mobilenet):
    choices = mobilenet.in_int8(int8.PRODUCTS, 50), mobilenet.in_static_int8(100)
    faults = str([lint.tensorrt_faults(onnx.load_from_string(one.content)) for one in choices])
    assert "MatMulInteger is not supported" in faults and "a bias is quantized" in faults


def flipped(trace, rng, lost, gained):
    chance, right = rng.random(len(trace.truth))[:, None], trace.correct
    wrong = np.where(right, chance < lost / right.mean(), chance >= gained / (1 - right.mean()))
    return curves.Trace(**vars(trace) | {"predictions": trace.truth[:, None] + wrong})


def test_the_gate_wants_evidence_that_the_loss_is_small():
    rng = np.random.default_rng(0)

    def passes(images, noise, lost=0.0):
        def once():
            wanted, logits = generated_trace(rng, images), 3 * rng.normal(size=(images, 10))
            risks = trial.points_at_risk(logits, logits + rng.normal(0, noise, logits.shape), 70)
            return gate.drop(wanted, flipped(wanted, rng, lost, 0), risks, 0.5, True).is_within(1)

        return np.mean([once() for _ in range(100)])

    assert passes(300, 0.05) == 1 and passes(300, 0.3) == passes(21, 0) == 0
    assert passes(60, 0.05, lost=0.09) < 0.03


def test_the_gate_takes_no_step_beyond_an_exit_and_none_twice(photos):
    chosen = [Sample(path, 0) for path in sorted(photos.glob("TEST/2/*"))]
    ours, exact = RedSpotter(), RedSpotter()
    wanted, rollouts = gate.roll_out(exact.steps(), chosen, "", tau=0.5)
    found, at_risk = gate.compare(ours.steps(), chosen, rollouts, 0.5, None, "")
    assert ours.calls.count("encode") == exact.calls.count("encode") == 2 * len(chosen)
    assert set(wanted.exits(0.5)) == set(found.exits(0.5)) == {2} and at_risk.max() < 1e-6
    assert gate.compare(RedSpotter(scale=2).steps(), chosen, rollouts, 0.5, None, "")[1].min() > 1


def test_few_images_give_float_and_no_top_1_of_their_own(checkpoint, photos, tmp_path):
    report = foveate.quantize(checkpoint, photos, tmp_path / "out", "jetson")
    (variant,) = open_bundle(tmp_path / "out").manifest.variants
    assert variant.name == "float" and report.before.top1 == variant.table.default_row.top1
    assert "Give a few hundred images" in str(report_text(report).renderables)


def test_training_images_are_judged_at_the_fixations_of_new_ones():
    held_out = generated_trace(np.random.default_rng(0), 500)
    table = TauTable(0.5, curves.tau_rows(held_out, [1, 2, 3, 4, 5]), "held-out images")
    familiar = curves.Trace(**vars(held_out) | {"stop_scores": held_out.stop_scores**0.25})
    assert gate.usual_tau(held_out, table) <= 0.51 < 0.8 < gate.usual_tau(familiar, table) < 0.9


def test_a_graph_may_risk_only_its_share_of_the_work():
    table = TauTable(0.5, [TauRow(0.5, 80, 1, 0.6, 5)], "")
    costs = {"glance": 0.2, "encode": 4.8, "head1": 0}
    shares = quantizer._shares_of_work(Geometry((8, 8), max_fixations=1), table, costs)
    assert shares == pytest.approx({"glance": 0.04, "encode": 0.96, "head1": 0})


@pytest.mark.parametrize("tolerance", [0.02, 0.14, 0.6])
def test_a_device_that_aims_elsewhere_fails_its_check(tolerance):
    def check(*aims):
        found = iter({"aim": np.float32([aim])} for aim in aims)
        cases = [replay.Case({}, {"aim": np.float32([[0.3, 0.6, 2]])})] * 2
        backend = SimpleNamespace(run=lambda *_: next(found))
        replay.check(backend, {"glance": cases}, {"glance": tolerance})

    check((0.9, 0.1, 1), (0.32, 0.58, 2.1))  # a near tie went the other way
    for wrong in ((0.6, 0.6, 2), (0.3, 0.6, 1), (np.nan, 0.6, 2)):
        with pytest.raises(foveate.FoveateError, match="wrong aim"):
            check(wrong, wrong)


def test_a_calibrated_baseline_is_cached_by_its_images(checkpoint, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(bundling, "write_bundle", lambda _, __, out, *rest, **more: out.mkdir())
    data, name = shutil.copytree(photos, tmp_path / "data"), str(checkpoint / "static")
    first = library.built_bundle(name, data)
    assert library.built_bundle(name, photos) == first
    shutil.copy(data / "Train/2/0.png", data / "Train/2/1.png")
    assert library.built_bundle(name, data) != first


def test_shifted_stop_scores_are_moved_back_and_the_table_follows_the_loss():
    wanted = generated_trace(np.random.default_rng(0), 2000)
    wanted.stop_scores[:] = wanted.stop_scores.clip(0.01, 0.99)
    logits = np.log(wanted.stop_scores / (1 - wanted.stop_scores))
    shifted = curves.Trace(**vars(wanted) | {"stop_scores": 1 / (1 + np.exp(0.4 - 0.8 * logits))})
    assert gate.stop_lines(wanted, shifted)["head2"] == pytest.approx((1.25, 0.5))
    costs = [1, 2, 3, 4, 5]
    table = TauTable(0.5, curves.tau_rows(wanted, costs), "held-out images")
    worse = flipped(wanted, np.random.default_rng(1), 0.05, 0)
    for labelled, points in ((True, 5), (False, 0)):
        refitted = gate.refit_table(table, wanted, worse, costs, labelled)
        assert table.default_row.top1 - refitted.default_row.top1 == pytest.approx(points, abs=1)
        assert ("inherited" in refitted.source) != labelled


@pytest.mark.parametrize("mislabelled", [False, True])
def test_a_precision_that_fails_the_gate_is_not_written(
    checkpoint, photos, tmp_path, monkeypatch, mislabelled
):
    for turn, name in enumerate(SPEC.labels):
        shutil.copytree(photos / "Train" / name, tmp_path / "in" / SPEC.labels[turn - mislabelled])
    monkeypatch.setattr(trial.Trial, "points_lost", lambda *_: 0)
    monkeypatch.setattr(int8, "least_error_reach", lambda *_: 1e-3)
    report = foveate.quantize(checkpoint / "static", tmp_path / "in", tmp_path / "out", "Jetson", 5)
    assert report.labelled != mislabelled
    assert [(f.name, f.drop.points > 20) for f in report.refused] == [("int8", True)]
    assert [v.name for v in open_bundle(tmp_path / "out").manifest.variants] == ["fp16", "float"]
    assert not list((tmp_path / "out").glob("*int8*"))


def test_a_video_will_do_and_accuracy_is_then_inherited(cli, checkpoint, tmp_path):
    rng = np.random.default_rng(0)
    frames = [coloured_frame(name, rng) for name in SPEC.labels * 15]
    video, out = write_video(tmp_path / "clip.avi", frames, fps=2), tmp_path / "out"
    flags = "--target=pi", "--max-drop=20", "--data", video, "--out", out
    done = cli("quantize", checkpoint / "static", *flags)
    assert all(word in done.stdout for word in ("inherited", "worst class", "exits", "size, MB"))
    variants = open_bundle(out).manifest.variants
    assert variants[0].inherited and [v.reserve for v in variants][-2:] == [False, True]
    assert foveate.load(out).classify(frames[0]).label == "2"


@pytest.mark.parametrize(
    ("count", "picture", "words"),
    [
        (40, lambda rng: rng.integers(4, size=(40, 40, 3), dtype=np.uint8), "40 black or blank"),
        (40, lambda _: sample_photos()[0][::8, ::8], "1 usable, 39 the same as another"),
        (5, lambda rng: coloured_frame("2", rng), "has 5 usable"),
    ],
)
def test_useless_images_are_refused_with_the_cause(tmp_path, count, picture, words):
    rng = np.random.default_rng(0)
    for index in range(count):
        write_image(tmp_path / f"{index}.png", picture(rng))
    with pytest.raises(foveate.FoveateError, match=words):
        samples.choose(tmp_path, SPEC, tmp_path)


def test_the_gate_shares_no_image_with_calibration_and_neither_with_test(photos, tmp_path):
    chosen = samples.choose(photos, SPEC, tmp_path)
    assert chosen.labelled and not set(chosen.calibration) & set(chosen.gate)
    assert {s.path.parts[-3] for s in chosen.calibration + chosen.gate} == {"Train"}


def test_a_bundle_that_does_not_replay_its_reference_never_serves(
    cli, bundle, photos, tmp_path, warnings
):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    reference = read_reference(copy / "reference.npz")
    reference["head3"][1].outputs["logits"] *= -1
    write_reference(copy / "reference.npz", reference)
    manifest = json.loads((copy / "manifest.json").read_bytes())
    manifest["checksums"]["reference.npz"] = checksum(copy / "reference.npz")
    (copy / "manifest.json").write_bytes(msgspec.json.encode(manifest))
    with pytest.raises(foveate.FoveateError, match="failed its check"):
        foveate.load(copy)
    assert "head3 gives the wrong logits" in warnings.text
    for tried, status in ((bundle, 0), (copy, 1), (copy, 1)):  # one file's graphs open on demand
        assert cli("classify", tried, photos / "TEST/2/0.png", "--tau=1").returncode == status


def test_a_bundle_holds_no_local_paths(bundle, photos):
    for path in bundle.iterdir():
        assert b"site-packages" not in path.read_bytes() and bytes(photos) not in path.read_bytes()


def test_a_bundle_of_format_1_still_opens():
    recognizer = foveate.load(Path(__file__).parent / "released" / "bundle-1")
    frames = {name: coloured_frame(name, np.random.default_rng(1)) for name in SPEC.labels}
    assert all(recognizer.classify(frame, tau=1).label == name for name, frame in frames.items())
