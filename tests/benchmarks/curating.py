"""Measures `sort` and refits through their commands.

curating.py bursts MODEL TEST WORK        `sort` beside `classify`, on class folders
curating.py unfamiliar CHECKPOINT BUNDLE DATA WORK
curating.py refit CHECKPOINT BUNDLE PHOTOS MORE WORK    MORE has class folders of other pictures
curating.py speed MODEL PHOTOS WORK       on 12-megapixel copies
curating.py memory MODEL PHOTOS WORK
"""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from foveate import library
from foveate.edge.images import find_files, read_image


def command(*arguments):
    """Its output, its seconds and its peak memory in MB."""
    started, words = time.monotonic(), [sys.executable, "-m", "foveate", *map(str, arguments)]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    said, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0, words
    return said, time.monotonic() - started, usage.ru_maxrss / 1000


def both_ways(model, test, work):
    """The rows of `classify` and of `sort`. The card has no folders and no telling names."""
    paths, card = list(find_files(test)), work / "card"
    card.mkdir(parents=True)
    truth = {}
    for number, path in enumerate(sorted(paths, key=lambda path: path.name)):
        truth[shutil.copy(path, str(card / f"IMG_{number:04}{path.suffix}"))] = path.parent.name
    bundle = library.runnable_bundle(model)
    said, seconds, _ = command("classify", bundle, card, "--json", "--threads=2")
    sorting_s = command("sort", model, card, "--out", work / "sorted")[1]
    print(f"classify took {seconds:.0f} s, and sort {sorting_s:.0f} s")
    with (work / "sorted/results.csv").open(newline="") as file:
        found = {"classify": map(json.loads, said.splitlines()), "sort": csv.DictReader(file)}
        return {name: [(row, truth[row["path"]]) for row in rows] for name, rows in found.items()}


def bursts(model, test, work):
    for name, rows in both_ways(model, test, work).items():
        right = np.array([row["label"] == truth for row, truth in rows])
        sure = np.array([row["state"] != "uncertain" for row, _ in rows])
        empty = [(row["label"] == "none") == (truth == "none") for row, truth in rows]
        print(
            f"{name}: top-1 {right.mean():.1%}; empty or not {np.mean(empty):.1%}; "
            f"sure of {sure.mean():.1%}, and right in {right[sure].mean():.1%} of those"
        )


def unfamiliar(checkpoint, bundle, data, work):
    """Each time a refit drops five classes, so that no classifier or prototype has met them."""
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    for seed in range(5):
        unknown, here = random.Random(seed).sample(classes, 5), work / str(seed)
        (here / "photos").mkdir(parents=True)
        for name in set(classes) - set(unknown):
            (here / "photos" / name).symlink_to(data / "train" / name)
        command("train", here / "photos", "--from", checkpoint, "--out", here / "model")
        command("quantize", here / "model", "--out", shutil.copytree(bundle, here / "bundle"))
        for name, rows in both_ways(here / "bundle", data / "test", here).items():
            unsure = np.array([row["state"] == "uncertain" for row, _ in rows])
            new = np.array([truth in unknown for _, truth in rows])
            print(f"{name}: {unsure[new].mean():.1%} of new, {unsure[~new].mean():.1%} of known")


def refit(checkpoint, bundle, photos, more, work):
    from foveate.models.edge_preset.examples import read_ahead

    chance, new = random.Random(0), list(find_files(more))
    chance.shuffle(new)

    def relabel(folder):
        for path in chance.sample(list(find_files(folder)), 50):
            path.rename(chance.choice(list(folder.iterdir())) / f"moved-{path.name}")

    def add(folder, label=None, is_read=False):
        for path in new[:50]:
            (to := folder / (label or path.parent.name)).mkdir(exist_ok=True)
            saved = Path(shutil.copy(path, to / f"new-{path.name}"))
            if is_read:
                read_ahead(work / "model", [saved])

    for name, change in {
        "50 relabelled": relabel,
        "50 new, saved by review": lambda folder: add(folder, is_read=True),
        "50 of a new class, saved by review": lambda folder: add(folder, "new", is_read=True),
        "50 new, copied in": add,
    }.items():
        shutil.rmtree(work, ignore_errors=True)
        for source, copy in ((checkpoint, "model"), (bundle, "bundle"), (photos, "photos")):
            shutil.copytree(source, work / copy)
        change(work / "photos")
        report, training_s, _ = command("train", work / "photos", "--out", work / "model")
        said, quantizing_s, _ = command("quantize", work / "model", "--out", work / "bundle")
        print(f"{name}: {training_s:.1f} + {quantizing_s:.1f} s. {report.splitlines()[0]} {said}")


def write_card(photos, card, count, size, grain):
    """Each is a different file, with the grain that makes a camera's JPEG slow to decode."""
    paths, rng = list(find_files(photos)), np.random.default_rng(0)
    random.Random(0).shuffle(paths)
    noise = rng.integers(grain, size=(size[1], size[0], 3), dtype=np.uint8)
    card.mkdir(parents=True)
    for number in range(count):
        picture = cv2.add(cv2.resize(read_image(paths[number % len(paths)]), size), noise)
        taken = (datetime(2027, 1, 1) + timedelta(minutes=number)).strftime("%Y:%m:%d %H:%M:%S")
        (tags := Image.Exif()).get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = taken
        Image.fromarray(picture).save(card / f"IMG_{number:05}.JPG", quality=92, exif=tags)


def speed(model, photos, work, count=300):
    if not (card := work / "large").exists():
        write_card(photos, card, count, (4000, 3000), 20)
    shutil.rmtree(work / "sorted", ignore_errors=True)
    library.runnable_bundle(model)
    seconds = command("sort", model, card, "--out", work / "sorted")[1]
    size = np.mean([path.stat().st_size for path in card.iterdir()]) / 1e6
    print(f"{count} JPEGs of {size:.1f} MB: {count / seconds:.1f} a second")


def memory(model, photos, work):
    for count in (1000, 3000, 10_000):
        write_card(photos, card := work / f"card-{count}", count, (640, 480), 4)
        _, seconds, peak = command("sort", model, card, "--out", work / f"sorted-{count}")
        print(f"{count} files: {seconds:.0f} s, {peak:.0f} MB")


if __name__ == "__main__":
    globals()[sys.argv[1]](*(Path(name).absolute() for name in sys.argv[2:]))
