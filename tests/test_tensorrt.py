"""The GPU backends, on strict fakes, and on the real libraries where there are any."""

import gc
import inspect
import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import fake_tensorrt
import numpy as np
import onnx
import pytest
import torch
from boards import orin_nano, write
from fakes import filmed
from servers import require
from synthetic import COLOURS, coloured_frame

import foveate
from foveate.calibrate import torch_trt
from foveate.edge import doctor
from foveate.edge.camera import Camera
from foveate.edge.files import cache_folder
from foveate.edge.images import find_files
from foveate.edge.loop import Loop
from foveate.edge.sources.frames import Frame
from foveate.edge.tracking.watcher import Watcher


def skip_without(module):
    if not (torch.cuda.is_available() and find_spec(module)):
        pytest.skip(f"needs a GPU and {module}")


@pytest.fixture
def install(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def install(version):
        if version == "real":
            return skip_without("tensorrt")
        gpu = fake_tensorrt.Gpu()
        monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", gpu)
        monkeypatch.setitem(sys.modules, "tensorrt", fake_tensorrt.tensorrt(version, gpu))
        return sys.modules["tensorrt"], gpu

    return install


def has(model, operator=None, dtype=None):
    types = {tensor.data_type for tensor in model.graph.initializer}
    return operator in {node.op_type for node in model.graph.node} or dtype in types


@pytest.mark.parametrize("version", ["10.3.0", "11.4.1", "real"])
@pytest.mark.parametrize("precision", ["int8", "fp16", "float"])
def test_it_answers_as_the_cpu_does(install, version, precision, jetson_bundle, photos):
    install(version)
    ours, cpu = (foveate.load(jetson_bundle, 1, name, precision) for name in ("tensorrt", "cpu"))
    assert (ours.backend, ours.precisions) == ("tensorrt", cpu.precisions)
    for path in list(find_files(photos / "TEST"))[::3]:
        found, wanted = ours.classify(path, tau=1), cpu.classify(path, tau=1)
        assert (found.label, len(found.fixations)) == (wanted.label, 4)
        assert found.confidence == pytest.approx(wanted.confidence, abs=0.03)


@pytest.mark.parametrize("version", ["10.3.0", "real"])
def test_a_belief_outlasts_later_steps(install, version, jetson_bundle):
    install(version)
    steps = foveate.load(jetson_bundle, backend="tensorrt", precision="fp16").steps
    first = steps.glance(np.full((60, 80, 3), (230, 30, 30), np.uint8))
    state = np.asarray(first.outputs["state"])
    second = steps.glance(np.full((60, 80, 3), (30, 30, 230), np.uint8))
    assert np.array_equal(first.outputs["state"], state)
    assert not np.array_equal(second.outputs["state"], state)


def test_state_stays_on_the_gpu_and_memory_is_reused_and_freed(install, jetson_bundle, photos):
    _, gpu = install("10.3.0")
    recognizer = foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    recognizer.classify(photos / "TEST/2/0.png", tau=1)
    before = gpu.launches, gpu.downloaded, len(gpu.memory)
    recognizer.classify(photos / "TEST/2/1.png", tau=1)
    floats = 5 * (3 + 2) + 4 * 3  # logits, stop and familiarity at each step, and four aims
    assert (gpu.launches, gpu.downloaded) == (before[0] + 14, before[1] + 4 * floats)
    assert len(gpu.memory) == before[2]
    del recognizer
    gc.collect()
    assert not gpu.memory


def test_threads_that_share_a_recognizer_get_their_own_answers(install, jetson_bundle, photos):
    install("10.3.0")
    recognizer = foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    paths = list(find_files(photos / "TEST")) * 3

    def scores(path):
        return recognizer.classify(path, tau=1).stop_scores

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scores, paths)) == list(map(scores, paths))


def test_cameras_that_are_due_together_share_a_batch(install, jetson_bundle):
    trt, gpu = install("10.3.0")
    recognizer = foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    frames = {name: coloured_frame(name, np.random.default_rng(0)) for name in COLOURS}
    cameras = [Camera(recognizer, filmed(None, 0, 10), tau=1, name=name) for name in frames]
    with Loop(cameras, foveate.Budget()) as loop:
        for camera, frame in zip(cameras, frames.values(), strict=True):
            camera.see(Frame(0, frame, 0, 0))
        sizes, record = [], loop._observer._record_all
        loop._observer._record_all = lambda *done: sizes.append(len(done[1])) or record(*done)
        loop._observer.serve(cameras, Watcher.subjects, math.inf)
        answers = [camera.watcher.scene.answer.belief for camera in cameras]
    assert sizes == [3] * 5 and len(gpu.used) > 1 and len(trt.builds) == 8
    for belief, frame in zip(answers, frames.values(), strict=True):
        assert belief.probabilities.max() == recognizer.classify(frame, tau=1).confidence
    assert "a batch of 4" in doctor.timing(recognizer)


def test_the_service_uses_engines_that_the_deploying_user_built(
    install, jetson_bundle, tmp_path, monkeypatch
):
    trt, _ = install("10.3.0")
    foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    monkeypatch.setenv("FOVEATE_SHARED_CACHE", str(cache_folder()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "service"))
    foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    assert len(trt.builds) == 8


def test_a_step_that_cannot_be_captured_still_runs(install, jetson_bundle, photos):
    _, gpu = install("11.4.1")
    gpu.can_capture = False
    recognizer = foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")
    assert (recognizer.classify(photos / "TEST/2/0.png", tau=1).label, gpu.launches) == ("2", 0)


def test_a_jetson_times_its_precisions_once_and_leaves_the_reserve_unbuilt(
    install, jetson_bundle, tmp_path, monkeypatch, warnings
):
    write(tmp_path, orin_nano())
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    trt, _ = install("11.4.1")
    times = {"int8": 2.0, "fp16": 1.0}
    monkeypatch.setattr(
        "foveate.edge.runtime.backends.loading._frame_ms",
        lambda _, loaded: times.pop(loaded.variant.name),
    )
    for _ in range(2):
        assert foveate.load(jetson_bundle).precisions["encode"] == "fp16"
    assert trt.builds[-1] == b"+" * len(trt.builds), "each build starts from the last one's timings"
    assert not times and "encode.float" not in warnings.text


@pytest.mark.parametrize("fault", ["version", "gpu", "truncated", "emptied"])
def test_a_stale_engine_is_rebuilt_once_with_the_reason(install, jetson_bundle, warnings, fault):
    def load():
        return foveate.load(jetson_bundle, backend="tensorrt", precision="fp16")

    install("10.3.0")
    load()
    trt, gpu = install("10.7.0" if fault == "version" else "10.3.0")
    gpu.name = b"Thor" if fault == "gpu" else gpu.name
    for path in (cache_folder() / "engines").glob("*.engine"):
        path.write_bytes(path.read_bytes()[: {"truncated": -9, "emptied": 0}.get(fault)])
    load(), load()
    reason = {"version": "with TensorRT 10.3.0", "gpu": "for Orin", "emptied": "is damaged"}
    assert len(trt.builds) == warnings.text.count(reason.get(fault, fault)) == 8


def test_a_wrong_engine_falls_to_a_safer_precision_or_fails(install, jetson_bundle, warnings):
    trt, _ = install("10.3.0")
    trt.spoil = lambda model: has(model, "QuantizeLinear")
    assert foveate.load(jetson_bundle, backend="tensorrt").description.endswith("(fp16)")
    assert "Not using int8 with TensorRT 10.3.0 on Orin (SM 8.7)" in warnings.text
    trt.spoil = lambda model: has(model, dtype=onnx.TensorProto.FLOAT16)
    assert foveate.load(jetson_bundle, backend="tensorrt").description.endswith("(float)")
    trt.spoil = lambda model: True
    with pytest.raises(foveate.FoveateError, match="failed its check with TensorRT"):
        foveate.load(jetson_bundle, backend="tensorrt")


def test_the_gpu_never_turns_into_the_cpu(install, jetson_bundle, bundle, photos, monkeypatch):
    _, gpu = install("10.3.0")
    recognizer = foveate.load(jetson_bundle, backend="tensorrt")
    gpu.lost = True
    with pytest.raises(foveate.FoveateError, match="cudaErrorLaunchFailure"):
        recognizer.classify(photos / "TEST/2/0.png")
    with pytest.raises(foveate.FoveateError, match="--target jetson"):
        foveate.load(bundle, backend="tensorrt")
    install("8.6.2")
    with pytest.raises(foveate.FoveateError, match="needs 10 or 11"):
        foveate.load(jetson_bundle, backend="tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(foveate.FoveateError, match="TensorRT does not load"):
        foveate.load(jetson_bundle, backend="tensorrt")


def test_the_cuda_fake_has_the_real_signatures():
    real = pytest.importorskip("cuda.bindings.runtime")
    for name, fake in vars(fake_tensorrt.Gpu).items():
        if name.startswith("cuda") and inspect.isfunction(fake):
            wanted = list(inspect.signature(getattr(real, name)).parameters)
            assert list(inspect.signature(fake).parameters)[1:] == wanted
        elif name.startswith("cuda"):
            assert all(hasattr(getattr(real, name), m) for m in getattr(fake, "__members__", ()))


@pytest.mark.parametrize(
    ("library", "precision"), [("fake", "fp16"), ("spoiled", "float"), ("real", "fp16")]
)
def test_torch_tensorrt_evaluates_a_checkpoint(library, precision, checkpoint, photos, monkeypatch):
    if library == "real":
        skip_without("torch_tensorrt")
    else:
        fake = fake_tensorrt.torch_tensorrt(spoil_half=library == "spoiled")
        monkeypatch.setattr(torch_trt, "_library", lambda: fake)
        monkeypatch.setattr(torch_trt, "DEVICE", "cpu")
    found = foveate.evaluate(checkpoint, photos, tau=1, backend="tensorrt")
    assert found.top1 == 100 and found.model.endswith(f"(torch-tensorrt {precision})")


def test_the_real_torch_tensorrt_lowers_our_steps_in_half_precision(checkpoint, tmp_path):
    install = "-m", "pip", "install", "--no-deps", "--target", tmp_path
    needed = f"torch-tensorrt=={torch.__version__.rpartition('.')[0]}.*", "dllist"
    done = subprocess.run([sys.executable, *install, *needed], capture_output=True)
    require(done.returncode == 0, needed[0])
    command = sys.executable, Path(__file__).with_name("lowering.py"), checkpoint
    told = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=told)
    assert done.returncode == 0, done.stderr
    precisions, types = json.loads(done.stdout.splitlines()[-1])
    assert precisions["glance"] == precisions["encode"] == "fp16"
    assert types["convolution"] == ["torch.float16"]
    assert types["native_layer_norm"] == types["_softmax"] == types["argmax"] == ["torch.float32"]
