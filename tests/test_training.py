import itertools
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import offline
import pytest
import torch
from boards import write
from safetensors.torch import load_file
from synthetic import COLOURS, STRIPES, coloured_frame, site, write_colours, write_video

import foveate
from foveate.edge.images import write_image
from foveate.models import dataset, machine, training
from foveate.models.cache import Cache
from foveate.models.edge_preset import folds
from foveate.models.targets import Targets

OFFLINE = str(Path(offline.__file__))


def weights(folder):
    return load_file(folder / "weights.safetensors")


def test_training_leaves_a_good_model_its_rival_and_a_report(checkpoint, photos):
    assert foveate.evaluate(checkpoint, photos).top1 == 100
    assert foveate.evaluate(checkpoint / "static", photos).top1 > 80
    assert {"report.txt", "curve.png", "fixations.png"} <= {
        path.name for path in checkpoint.iterdir()
    }
    assert not list(checkpoint.parent.glob(".*"))


def test_a_killed_run_resumes_to_the_same_model(checkpoint, photos, tmp_path):
    out = tmp_path / "again"
    command = [sys.executable, OFFLINE, "train", photos, "--out", out, "--epochs=2", *offline.FLAGS]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob(".*/crops*/0*")):
            time.sleep(0.02)
        process.kill()
    assert not out.exists()
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "Surveying" not in errors and "Learning to combine" in errors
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
    assert foveate.evaluate(tmp_path / "student", photos).top1 == 100


def test_labels_a_teacher_and_a_validation_split_with_every_switch(
    checkpoint, tmp_path, tiny_encoders
):
    data, out = tmp_path / "data", tmp_path / "student"
    for split, count in (("train", 6), ("val", 3)):
        shutil.rmtree(write_colours(data / split, count, seed=count) / "2")
    report = foveate.train(data, out, checkpoint, variant="full+ee", epochs=1, **tiny_encoders)
    assert "6 validation images" in report
    found = foveate.evaluate(out, data)
    assert [(entry.label, entry.top1) for entry in found.classes] == [
        ("10", 100),
        ("Grünfink", 100),
    ]


def test_a_fold_s_labels_have_no_part_in_its_own_answers(tmp_path):
    data = dataset.labelled(write_colours(tmp_path / "data", 10), 0)
    features = torch.randn(30, 1, 80, generator=torch.Generator().manual_seed(0))

    def answers(samples):
        cache = Cache(tmp_path, replace(data, samples=samples), 0, machine.accelerator())
        rows = cache.table("rows", "", None, lambda _, known: {"x": features[known["row"]]})

        def views(known, _):
            return known["x"], torch.ones(len(known["x"]), 1), known["scores"][:, None]

        layers, _ = folds.fit_classifiers(Targets(cache, None), "", (rows,), [80], 3, views)
        return folds.out_of_fold(layers, features, cache.folds)

    own = torch.tensor(data.folds) == 0
    pairs = zip(data.samples, own, strict=True)
    changed = answers([s._replace(label=(s.label + int(is_own)) % 3) for s, is_own in pairs])
    same = torch.isclose(answers(data.samples), changed, atol=1e-5).all(2)[:, 0]
    assert same.equal(own)


def write_small_subjects(root, count, seed):
    """The class is the way of the stripes on one red patch, among grey ones."""
    rng, rows = np.random.default_rng(seed), [("path", "x0", "y0", "x1", "y1")]
    for name, number in itertools.product((*STRIPES, "none"), range(count)):
        frame = cv2.resize(site(rng, 48, 36), (576, 432), interpolation=cv2.INTER_CUBIC) // 3 + 60
        corners = 72 * np.c_[np.divmod(rng.choice(48, 4, replace=False), 6)] + 12
        for patch, (x, y) in enumerate(corners):
            lines = np.broadcast_to(np.arange(48) // 2 % 2 * 200, (48, 48))
            is_subject = patch == 0 and name != "none"
            is_across = name == "across" if is_subject else rng.random() < 0.5
            frame[y : y + 48, x : x + 48] = (lines.T if is_across else lines)[..., None]
            if is_subject:
                frame[y : y + 48, x : x + 48, 0] = 255
                rows.append((f"{name}/{number}.png", x, y, x + 48, y + 48))
        write_image(root / name / f"{number}.png", frame)
    (root / "boxes.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return {root / name: box for name, *box in rows[1:]}


@pytest.mark.parametrize("has_boxes", [False, True])
def test_edge_learns_to_find_a_small_subject(tmp_path, tiny_encoders, has_boxes):
    write_small_subjects(data := tmp_path / "train", 20, seed=0)
    truth = write_small_subjects(tmp_path / "test", 15, seed=1)
    boxes = data / "boxes.csv" if has_boxes else None
    foveate.train(data, tmp_path / "out", boxes=boxes, epochs=3, **tiny_encoders)
    recognizer = foveate.api.load_any(tmp_path / "out")
    hits = []
    for path, (x0, y0, x1, y1) in truth.items():
        left, top, right, bottom = recognizer.classify(path, tau=1).fixations[0]
        is_close = right - left < 432 / 3
        hits.append(is_close and left < (x0 + x1) / 2 < right and top < (y0 + y1) / 2 < bottom)
    assert np.mean(hits) >= 0.9
    assert foveate.evaluate(tmp_path / "out", tmp_path / "test", tau=1).top1 >= 90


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


def test_a_released_checkpoint_answers_as_it_did(tmp_path, tiny_encoders):
    """The figures are those of 01c7303, which trained it."""
    recognizer = foveate.api.load_any(Path(__file__).parent / "released" / "checkpoint-1")
    result = recognizer.classify(write_colours(tmp_path, 14) / "10" / "0.png", tau=1)
    assert result.label == "10"
    assert result.fixations[:3] == [(89, 29, 151, 91), (69, 9, 131, 71), (40, 0, 160, 120)]
    assert result.stop_scores[:3] == pytest.approx([0.97624, 0.97764, 0.98110], abs=1e-4)
