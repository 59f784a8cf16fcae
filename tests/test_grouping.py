"""Pictures that belong together are held out together, whatever their files are called."""

import shutil
from collections import defaultdict
from datetime import datetime, timedelta

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from synthetic import burst, site, write_colours

from foveate.edge.images import read_image, write_image
from foveate.models import dataset, overlap


def write_bursts(root, backgrounds, rng, folder=lambda number: "ab"[number % 2]):
    """Under names that say nothing. Returns each picture's burst."""
    bursts = {}
    for number, background in enumerate(backgrounds):
        for frame in burst(background, rng):
            path = root / folder(number) / f"{rng.integers(2**40)}.png"
            write_image(path, frame)
            bursts[path] = number
    return bursts


def is_never_split(data, bursts):
    folds = defaultdict(set)
    for sample, fold in zip(data.samples, data.folds, strict=True):
        folds[bursts[sample.path]].add(fold)
    return all(len(found) == 1 for found in folds.values()) and len(set(data.folds)) == 5


@pytest.mark.parametrize("cameras", [20, 1])
def test_bursts_are_found_by_likeness(tmp_path, cameras):
    rng = np.random.default_rng(0)
    backgrounds = [site(rng) for _ in range(cameras)] * (20 // cameras)
    bursts = write_bursts(tmp_path, backgrounds, rng)
    data = dataset.labelled(tmp_path, 0)
    assert is_never_split(data, bursts) and not data.unjudged
    assert 15 <= len(set(data.groups.values())) <= 20


def test_a_site_that_two_classes_share_is_held_out_whole(tmp_path):
    rng = np.random.default_rng(0)
    backgrounds = [background for _ in range(8) for background in [site(rng)] * 2]
    sites = {path: n // 2 for path, n in write_bursts(tmp_path, backgrounds, rng).items()}
    assert is_never_split(dataset.labelled(tmp_path, 0), sites)


def test_subfolders_are_sites(tmp_path):
    rng = np.random.default_rng(0)
    backgrounds = [site(rng) for _ in range(24)]
    found = write_bursts(tmp_path, backgrounds, rng, lambda n: f"{'ab'[n % 2]}/cam{n // 4}")
    data = dataset.labelled(tmp_path, 0)
    assert is_never_split(data, {path: number // 4 for path, number in found.items()})
    assert data.labels == ["a", "b"] and "subfolder or video" in data.evidence


@pytest.mark.parametrize(("gap", "groups"), [(timedelta(minutes=10), 18), (timedelta(hours=8), 6)])
def test_capture_times_give_days_or_else_bursts(tmp_path, gap, groups):
    rng, start = np.random.default_rng(0), datetime(2026, 5, 1)
    for number, frame in np.ndindex(18, 3):
        tags, time = Image.Exif(), start + number * gap + timedelta(seconds=2 * frame)
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{time:%Y:%m:%d %X}"
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(site(rng)).save(folder / f"{rng.integers(2**40)}.jpg", exif=tags)
    assert len(set(dataset.labelled(tmp_path, 0).groups.values())) == groups


def test_classes_that_each_have_a_place_of_their_own_cannot_be_judged(tmp_path):
    rng = np.random.default_rng(0)
    write_bursts(tmp_path, [site(rng), site(rng)] * 10, rng)
    assert dataset.labelled(tmp_path, 0).unjudged == {0, 1}


def test_a_class_with_one_burst_is_not_judged(tmp_path):
    rng = np.random.default_rng(0)
    write_bursts(tmp_path, [site(rng) for _ in range(12)], rng)
    write_bursts(tmp_path, [site(rng)] * 3, rng, lambda _: "rare")
    assert dataset.labelled(tmp_path, 0).unjudged == {2}


def test_copies_across_classes_and_splits_are_named(tmp_path):
    rng = np.random.default_rng(0)
    first, second, *_ = write_bursts(tmp_path / "train", [site(rng) for _ in range(12)], rng)
    write_bursts(tmp_path / "test", [site(rng) for _ in range(2)], rng)
    assert not dataset.labelled(tmp_path, 0).notes
    shutil.copy(first, tmp_path / "train/b/twin.png")
    write_image(tmp_path / "test/a/again.bmp", read_image(second))
    classes, splits = dataset.labelled(tmp_path, 0).notes
    assert "two classes" in classes and first.name in classes and "twin.png" in classes
    assert "two splits" in splits and second.name in splits and "again.bmp" in splits


def test_validation_pictures_from_a_training_burst_are_not_scored(tmp_path):
    rng = np.random.default_rng(0)
    backgrounds = [site(rng) for _ in range(16)]
    write_bursts(tmp_path / "train", backgrounds[:12], rng)
    bursts = write_bursts(tmp_path / "val", backgrounds[11:], rng)
    data = dataset.labelled(tmp_path, 0)
    assert {bursts[sample.path] for sample in data.validation} == {1, 2, 3, 4}
    assert "3 of the 15 validation pictures" in data.notes[0]


def test_unrelated_pictures_stay_apart(tmp_path):
    data = dataset.labelled(write_colours(tmp_path, 10), 0)
    assert len(set(data.groups.values())) >= 27 and not data.unjudged


def test_real_bursts_stay_whole(shared):
    data = dataset.labelled(shared / "traps" / "train", 0)
    folds = defaultdict(set)
    for sample, fold in zip(data.samples, data.folds, strict=True):
        folds[sample.path.name.partition("_")[0]].add(fold)
    assert len(folds) == 60 and sum(len(found) > 1 for found in folds.values()) <= 2


def test_a_background_is_known_again_after_a_pan_and_a_zoom(tmp_path):
    def views(name, backgrounds, window):
        for number, background in enumerate(backgrounds):
            write_image(
                path := tmp_path / f"{name}{number}.png", cv2.resize(background[window], (480, 360))
            )
            yield path, int(name == "held")

    rng = np.random.default_rng(0)
    backgrounds = [site(rng, 480, 360) for _ in range(9)]
    trained = list(views("trained", backgrounds[:6], np.s_[:]))
    held_out = list(views("held", backgrounds[5:], np.s_[60:, 80:]))
    assert overlap.familiar_share(held_out, [*trained, *held_out]) == 0.25


def test_unlabelled_photos_that_are_sorted_by_class_keep_each_class_in_every_fit(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(200):
        write_image(tmp_path / f"kind{number // 20}-{number:03}.png", site(rng))
    data, folds = (
        dataset.unlabelled(tmp_path, tmp_path / ".work", 0, ["a", "b"], []),
        defaultdict(set),
    )
    for sample, fold in zip(data.samples, data.folds, strict=True):
        folds[sample.path.name.partition("-")[0]].add(fold)
    assert len(folds) == 10 and min(map(len, folds.values())) >= 3
