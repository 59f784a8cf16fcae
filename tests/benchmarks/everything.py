"""Times each feature through each interface: everything.py DATA WORK [PART...]

DATA holds trashnet/ and videos/. Models and inputs are kept in WORK for the next run. The parts are
start, classify, run, eval, train, quantize and deploy. It prints a Markdown table.
"""

import functools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import foveate
from foveate import library
from foveate.edge.images import find_files, read_image, write_image
from foveate.edge.runtime.geometry import resize
from foveate.edge.sources.video import sample_frames
from foveate.models import default

DATA, WORK = (Path(name).resolve() for name in sys.argv[1:3])
PHOTOS = list(find_files(DATA / "trashnet"))
SIZES = {"480p": (854, 480), "1080p": (1920, 1080), "4K": (3840, 2160)}
MANY, CLIP_FRAMES = 2000, 60


def cli(*arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "foveate", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=WORK)
    return time.perf_counter() - started


def row(name, unit, *figures):
    cells = ("" if figure is None else f"{figure:.3g}" for figure in figures)
    print(f"| {name}, {unit} |", " | ".join(cells), "|", flush=True)


def kept(name, make):
    if not (WORK / name).exists():
        make(WORK / name)
    return WORK / name


def linked(name, paths):
    def make(folder):
        for number, path in enumerate(paths):
            (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
            (folder / path.parent.name / f"{number}.jpg").symlink_to(path.resolve())

    return kept(name, make)


def large_photos(folder):
    """Mosaics with sensor noise, so that they cost what a real 12-megapixel JPEG does."""
    rng = np.random.default_rng(0)
    for number in range(12):
        tiles = [resize(read_image(path), 1000, 750) for path in rng.choice(PHOTOS, 16)]
        mosaic = np.vstack([np.hstack(tiles[i : i + 4]) for i in range(0, 16, 4)])
        write_image(
            folder / f"{number}.jpg",
            cv2.add(mosaic, rng.integers(8, size=mosaic.shape, dtype="u1")),
        )


def clip(size, path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, size)
    for _, frame in sample_frames(sorted((DATA / "videos").iterdir())[-1], 30, CLIP_FRAMES):
        writer.write(cv2.resize(frame, size)[..., ::-1])
    writer.release()


def small():
    return linked("small", PHOTOS[::6])


def train_flags(preset):
    return "train", small(), "--preset", preset, *(["--epochs=1"] if preset == "paper" else [])


def checkpoint(preset):
    return kept(preset, lambda out: cli(*train_flags(preset), "--out", out))


def bundle(preset):
    arguments = "quantize", checkpoint(preset), "--data", small(), "--out"
    return kept(f"{preset}.bundle", lambda out: cli(*arguments, out))


@functools.cache
def models():
    """Each with its static baseline, if it has one."""
    baseline = library.built_bundle(default.BASELINE, None)
    return {
        "default": (library.bundle_folder("default"), baseline),
        "paper": (bundle("paper"), None),
    }


class Stopwatch:
    def __init__(self, backend):
        self.backend, self.seconds = backend, 0.0

    def run(self, graph, inputs):
        started = time.perf_counter()
        outputs = self.backend.run(graph, inputs)
        self.seconds += time.perf_counter() - started
        return outputs


def python_ms(model, images, threads=1):
    """For each image: in all, and in the networks alone."""
    recognizer = foveate.load(model, threads)
    watch = Stopwatch(recognizer.steps.backend)
    recognizer = replace(recognizer, steps=replace(recognizer.steps, backend=watch))
    started, count = time.perf_counter(), 0
    for image in images:
        count += bool(recognizer.classify(image))
    return 1000 * (time.perf_counter() - started) / count, 1000 * watch.seconds / count


def compare(name, unit, measure, floor):
    for label, (ours, static) in models().items():
        figures = measure(ours, 1), measure(ours, 2), static and measure(static, 1), floor(ours)
        row(f"{name}, `{label}`", unit, *figures)


def start():
    row("`--help`", "s", statistics.median(cli("--help") for _ in range(5)), None, None, None)
    compare(
        "`classify`, one file",
        "s",
        lambda m, t: statistics.median(
            cli("classify", m, PHOTOS[0], f"--threads={t}") for _ in range(3)
        ),
        lambda m: python_ms(m, PHOTOS[:1])[1] / 1000,
    )


def classify():
    def per_file(folder, count):
        def measure(model, threads):
            # `paper` is ten times slower, and gets a part of the files.
            few = model == models()["paper"][0] and count > 100
            files, number = (small(), len(PHOTOS[::6])) if few else (folder, count)
            return 1000 * cli("classify", model, files, "--json", f"--threads={threads}") / number

        return measure

    many, large = linked("many", (PHOTOS * 4)[:MANY]), kept("large", large_photos)
    some, larges = PHOTOS[::6], list(find_files(large))
    compare(
        f"`classify`, {MANY} files",
        "ms each",
        per_file(many, MANY),
        lambda m: python_ms(m, some)[1],
    )
    for name, paths in (("Python, 512 px files", some), ("Python, 12 MP JPEGs", larges)):
        measure = lambda m, t, paths=paths: python_ms(m, paths, t)[0]  # noqa: E731
        compare(name, "ms each", measure, lambda m, paths=paths: python_ms(m, paths)[1])


def run():
    for name, size in SIZES.items():
        path = kept(f"{name}.mp4", functools.partial(clip, size))

        def measure(model, threads, path=path):
            command = [sys.executable, "-m", "foveate", "run", model, path, f"--threads={threads}"]
            command += ["--every-frame", "--no-reuse", "--jsonl=-"]
            lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
            return 1000 * float(np.diff([json.loads(line)["time"] for line in lines]).mean())

        def floor(model, path=path):
            return python_ms(model, (frame for _, frame in sample_frames(path, 30, CLIP_FRAMES)))[1]

        compare(f"`run`, {name}", "ms a frame", measure, floor)


def evaluate():
    images = linked("held", PHOTOS[3::6])
    for preset in ("edge", "paper"):
        recognizer, static = foveate.load(bundle(preset)), None
        floor = (
            sum(recognizer.classify(path, tau=1).latency_ms for path in find_files(images)) / 1000
        )
        if preset == "edge":
            static = cli(
                "eval", library.built_bundle(str(checkpoint(preset) / "static"), None), images
            )
        two = cli("eval", bundle(preset), images, "--threads=2")
        row(
            f"`eval`, 95 images, `{preset}`",
            "s",
            cli("eval", bundle(preset), images),
            two,
            static,
            floor,
        )


def build(command):
    for preset in ("edge", "paper"):
        arguments = train_flags(preset)
        if command == "quantize":
            arguments = command, checkpoint(preset), "--data", small()
        out = WORK / (preset if command == "train" else f"{preset}.bundle")
        shutil.rmtree(out, ignore_errors=True)
        row(
            f"`{command}`, 95 images, `{preset}`",
            "s",
            None,
            cli(*arguments, "--out", out),
            None,
            None,
        )


def deploy():
    from fleet import Fleet

    def seconds(*arguments):
        return cli(*arguments, *board.flags)

    def last_gap():
        times = [json.loads(line)["time"] for line in log.read_text().splitlines()]
        return float(np.diff(times).max())

    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder)) as fleet:
        board, config = fleet.add("pole"), Path(folder, "site.toml")
        log = board.layout / "site/frames.jsonl"
        config.write_text(f'source = "{small().resolve()}"\nloop = true\njsonl = "frames.jsonl"')
        first = "deploy", models()["default"][0], "pole", "--no-service", "--config", config
        for name, arguments in {
            "`deploy`, the first": first,
            "`deploy`, unchanged": first,
            "`deploy`, another model": ("deploy", bundle("edge"), "pole", "--no-service"),
            "`rollback`": ("rollback", "pole"),
            "`budget set --host`": ("budget", "set", "--power=50W", "--host=pole"),
        }.items():
            row(name, "s", seconds(*arguments), None, None, None)
        row("longest gap between frames at 10 fps", "s", last_gap(), None, None, None)


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    builds = {name: functools.partial(build, name) for name in ("train", "quantize")}
    parts = builds | {
        "start": start,
        "classify": classify,
        "run": run,
        "eval": evaluate,
        "deploy": deploy,
    }
    print("| | one thread | two | static | networks alone |\n|---|---|---|---|---|")
    for part in sys.argv[3:] or parts:
        parts[part]()
