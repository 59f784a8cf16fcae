"""`classify` and `demo`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from foveate.cli import options, output
from foveate.edge.errors import FoveateError, ImageError


def _listed(paths: list[Path]) -> Iterator[tuple[Path, Path] | ImageError]:
    """Each image with its name below what the user gave."""
    from foveate.edge.images import find_files

    for given in paths:
        try:
            found = list(find_files(given)) if given.is_dir() else [given]
        except OSError as error:
            yield ImageError(f"{error.filename}: {error.strerror}")
            continue
        if not found:
            yield ImageError(f"{given}: no images in this folder")
        for path in found:
            yield path, Path(path.name) if path == given else path.relative_to(given)


def _free_name(path: Path) -> Path:
    """A drawing never replaces a file, which might be an original."""
    candidate, number = path.with_suffix(".jpg"), 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}.jpg")
    return candidate


def classify(
    bundle: options.Bundle,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    tau: options.Tau = None,
    threads: options.Threads = 1,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    json: options.Json = False,
    save: Annotated[Path | None, Option(help="A folder for pictures of the fixations.")] = None,
) -> None:
    """Classify images: foveate classify default photo.jpg"""
    import msgspec

    from foveate import api
    from foveate.edge.images import read_image, write_image
    from foveate.edge.outputs.drawing import annotate

    items = list(_listed(paths))
    recognizer = api.load(bundle, 1 if len(items) > 1 else threads, backend, precision)
    tau, failed = recognizer.tau_or_default(tau), False

    def attempt(
        item: tuple[Path, Path] | ImageError,
    ) -> "tuple[Path, Path, api.Result] | ImageError":
        try:
            return (
                item if isinstance(item, ImageError) else (*item, recognizer.classify(item[0], tau))
            )
        except ImageError as error:
            return error

    for outcome in recognizer.each(attempt, items, threads):
        if isinstance(outcome, ImageError):
            output.note(str(outcome))
            failed = True
            continue
        path, name, result = outcome
        if json:
            output.say_json({"path": output.path_text(path), **msgspec.structs.asdict(result)})
        else:
            cost = f"fixations: {len(result.fixations)}, {result.latency_ms:.1f} ms"
            output.say(f"{path}: {result.label} {result.confidence:.0%} ({cost})")
        if save:
            drawn = annotate(read_image(path), result, recognizer.steps.geometry.detail_ratio)
            write_image(_free_name(save / name), drawn)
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
    play(recognizer, out, output.say)
    output.note(f"Saved {out}: the roomy budget, the tight one, and the tracked cup. {CREDIT}")
