import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import offline
import pytest
import torch
from boards import write
from safetensors.torch import load_file
from synthetic import COLOURS, coloured_frame, write_colours, write_video

import foveate
from foveate.calibrate.report import adaptive_pays
from foveate.models import training
from foveate.models.dataset import FOLDS
from foveate.models.edge_preset.ridge import FoldClassifiers, Rows

OFFLINE = str(Path(offline.__file__))


def weights(folder):
    return load_file(folder / "weights.safetensors")


def test_training_leaves_a_good_model_its_rival_and_a_report(checkpoint, photos):
    assert foveate.evaluate(checkpoint, photos).top1 == 100
    assert foveate.evaluate(checkpoint / "static", photos).top1 > 80
    report = (checkpoint / "report.txt").read_text()
    assert all(words in report for words in ("By step", "By tau", "Grünfink", "Recommended"))
    assert {"curve.png", "fixations.png"} <= {path.name for path in checkpoint.iterdir()}
    assert not list(checkpoint.parent.glob(".*"))


def test_a_killed_run_resumes_to_the_same_model(checkpoint, photos, tmp_path):
    out = tmp_path / "again"
    command = [sys.executable, OFFLINE, "train", photos, "--out", out, "--epochs=2", *offline.FLAGS]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob(".*/explored*/0*")):
            time.sleep(0.02)
        process.kill()
    assert not out.exists()
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Surveying" not in errors and "Following the policy" in errors
    torch.testing.assert_close(weights(out), weights(checkpoint), atol=1e-3, rtol=1e-3)


def test_two_processes_fine_tune_one_model(photos, tmp_path, tiny_encoders):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}", OFFLINE]
    options = ["--fine-tune", "--epochs=2", "--batch-size=12", "--cache", tmp_path / "cache"]
    command = [*launch, "train", photos, "--out", tmp_path / "tuned", *options, *offline.FLAGS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Recommended") == done.stderr.count("Fine-tuning: epoch 2 of 2") == 1
    assert foveate.evaluate(tmp_path / "tuned", photos).top1 == 100
    name = "focus.encoder.pos_embed"
    states = [torch.load(path)["objective"] for path in tmp_path.glob("cache/training-*.pt")]
    (tuned,) = (state[f"model.{name}"] for state in states if f"model.{name}" in state)
    frozen = offline.create_model(tiny_encoders["focus_encoder"], img_size=192).pos_embed
    assert 0 < (tuned - frozen).abs().max() < 0.01


def test_a_student_learns_from_a_video_with_no_labels(checkpoint, photos, tmp_path, tiny_encoders):
    rng = np.random.default_rng(2)
    frames = [coloured_frame(name, rng) for _ in range(12) for name in COLOURS]
    video = write_video(tmp_path / "clip.avi", frames, fps=2)
    report = foveate.distill(video, checkpoint, tmp_path / "student", epochs=1, **tiny_encoders)
    assert "agreement with the teacher" in report
    name = "focus.classifier.weight"
    assert torch.equal(weights(tmp_path / "student")[name], weights(checkpoint)[name])
    assert foveate.evaluate(tmp_path / "student", photos).top1 == 100


def test_labels_a_teacher_and_a_validation_split_with_every_switch(
    checkpoint, tmp_path, tiny_encoders
):
    data, out = tmp_path / "data", tmp_path / "student"
    for split, count in (("train", 6), ("val", 3)):
        shutil.rmtree(write_colours(data / split, count, seed=count) / "2")
    report = foveate.train(data, out, checkpoint, variant="full+ee", epochs=1, **tiny_encoders)
    assert "validation images" in report and "6 images" in report
    found = foveate.evaluate(out, data)
    assert [(entry.label, entry.top1) for entry in found.classes] == [
        ("10", 100),
        ("Grünfink", 100),
    ]


def test_out_of_fold_answers_never_saw_their_own_labels():
    torch.manual_seed(0)
    features, labels = torch.randn(200, 1, 400), torch.arange(200) % 2
    folds = torch.arange(200) % FOLDS
    classifiers = FoldClassifiers([400], 2)
    classifiers.fit([Rows(features, torch.ones(200, 1), torch.eye(2)[labels], folds)])
    held_out = classifiers.out_of_fold(features, folds)[:, 0].argmax(1)
    seen = (features[:, 0] @ classifiers.weight[-1] + classifiers.bias[-1]).argmax(1)
    assert (held_out == labels).float().mean() < 0.6 < 0.85 < (seen == labels).float().mean()


@pytest.mark.parametrize(
    ("points", "speedup", "pays"),
    [(-0.9, 2, True), (-1.1, 9, False), (0, 1.5, False), (5, 1.1, True)],
)
def test_the_report_recommends_the_better_buy(points, speedup, pays):
    assert adaptive_pays(points, speedup) == pays


def test_nothing_of_an_earlier_checkpoint_outlasts_retraining(
    checkpoint, photos, tmp_path, monkeypatch
):
    def without_a_rival(*arguments, train=training.train):
        return train(*arguments)._replace(static=None)

    out = shutil.copytree(checkpoint, tmp_path / "again")
    write(out, {"labelled.png": "", "mine/curve.png": ""})
    monkeypatch.setattr(training, "train", without_a_rival)
    foveate.train(photos, out, epochs=1, **offline.ENCODERS)
    assert [path.name for path in out.glob("*/*")] == ["curve.png"]
    assert not {"static", "labelled.png"} & {path.name for path in out.iterdir()}
