"""`classify` and `demo`."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Exit, Option

from foveate.cli import options, output
from foveate.edge.errors import FoveateError, ImageError
from foveate.edge.files import user_path
from foveate.edge.records import Result, described

if TYPE_CHECKING:
    from foveate.edge.images import Image

VIDEO_FPS = 1


class _Picture(NamedTuple):
    path: Path
    name: Path  # below what the user gave
    frame: "Image | None" = None  # these two are a video's
    offset_s: float | None = None


def _frames(path: Path, name: Path) -> Iterator[_Picture | ImageError]:
    from foveate.edge.sources.video import Video, sampled

    losses: list[str] = []
    try:
        for shot in sampled(Video(path, losses.append), VIDEO_FPS):
            drawn = name.with_name(f"{name.stem}-frame-{shot.number}.jpg")
            yield _Picture(path, drawn, shot.image(), round(shot.time_s, 3))
    except ImageError as error:
        yield error
    yield from map(ImageError, losses)


def _listed(paths: list[Path]) -> Iterator[_Picture | ImageError]:
    from foveate.edge.images import MEDIA_SUFFIXES, find_files, is_video

    for given in paths:
        try:
            found = list(find_files(given, MEDIA_SUFFIXES)) if given.is_dir() else [given]
        except OSError as error:
            yield ImageError(f"{error.filename}: {error.strerror}")
            continue
        if not found:
            yield ImageError(f"{given}: no images or videos in this folder")
        for path in found:
            name = Path(path.name) if path == given else path.relative_to(given)
            yield from _frames(path, name) if is_video(path) else [_Picture(path, name)]


def _free_name(path: Path) -> Path:
    """A drawing never replaces a file, which might be an original."""
    candidate, number = path.with_suffix(".jpg"), 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}.jpg")
    return candidate


def classify(
    bundle: options.Bundle,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, videos or folders.")],
    tau: options.Tau = None,
    threads: options.Threads = 1,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    json: options.Json = False,
    save: Annotated[Path | None, Option(help="A folder for pictures of the fixations.")] = None,
) -> None:
    """Classify images: foveate classify default photo.jpg"""
    import msgspec

    from foveate import library
    from foveate.edge.images import read_image, write_image
    from foveate.edge.outputs.drawing import annotate
    from foveate.edge.runtime.recognizer import Recognizer

    first = list(itertools.islice(items := _listed(paths), 2))
    folder, is_alone = library.bundle_folder(bundle), len(first) < 2
    recognizer = Recognizer.from_bundle(
        folder, threads if is_alone else 1, backend, precision, lazily=is_alone
    )
    tau, failed = recognizer.tau_or_default(tau), False

    def attempt(item: _Picture | ImageError) -> tuple[_Picture, Result] | ImageError:
        if isinstance(item, ImageError):
            return item
        try:
            return item, recognizer.classify(item.path if item.frame is None else item.frame, tau)
        except ImageError as error:
            return error

    for outcome in recognizer.each(attempt, itertools.chain(first, items), threads):
        if isinstance(outcome, ImageError):
            output.note(str(outcome))
            failed = True
            continue
        (path, name, frame, offset_s), result = outcome
        if json:
            place = {} if frame is None else {"offset_s": offset_s}
            output.say_json(
                {"path": output.path_text(path), **place, **msgspec.structs.asdict(result)}
            )
        else:
            cost = f"fixations: {len(result.fixations)}, {result.latency_ms:.1f} ms"
            when = "" if frame is None else f" at {offset_s:.1f} s"
            said = described(result.state, result.label, result.confidence)
            output.say(f"{path}{when}: {said} ({cost})")
        if save:
            image = read_image(path) if frame is None else frame
            drawn = annotate(image, result, recognizer.steps.geometry.detail_ratio)
            write_image(_free_name(user_path(save) / name), drawn)
    if failed:
        raise Exit(1)


def demo(
    out: Annotated[Path, Option(help="Where to leave the picture.")] = Path("foveate-demo.png"),
) -> None:
    """Watch tau follow a budget, and an object being tracked. Needs no camera, display or files."""
    from foveate import api, library

    if out.suffix.lower() not in (".png", ".jpg"):
        raise FoveateError(f"The picture's name must end in .png or .jpg, unlike {out}.")
    library.require_train_extra("The demo")
    recognizer = api.load(library.DEFAULT)
    from foveate.calibrate.photos import CREDIT
    from foveate.demo import demo as play

    output.note("The latency budget tightens halfway: watch tau and the fixations fall.")
    play(recognizer, user_path(out), output.say)
    output.note(f"Saved {out}: the roomy budget, the tight one, and the tracked cup. {CREDIT}")
