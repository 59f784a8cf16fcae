"""`sort` and `review`, from what a user names to the work itself."""

import itertools
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from foveate import library
from foveate.edge.errors import FoveateError
from foveate.edge.files import checksum, user_path
from foveate.edge.history import lookup
from foveate.edge.history.queries import Query
from foveate.edge.outputs.tokens import link, view_token
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import log, printable, track
from foveate.edge.records import Event
from foveate.edge.runtime.bundle import MANIFEST, Manifest
from foveate.edge.runtime.recognizer import Recognizer, check_threads
from foveate.edge.tracking.visits import Reporting
from foveate.models.spec import EXAMPLES
from foveate.running import Location

if TYPE_CHECKING:
    from foveate.firmware_scripts.ssh import Host
    from foveate.models.review.items import Item
    from foveate.models.sorting.job import Sorted

MOST_THREADS = 8


def sort(
    model: Location,
    folder: Location,
    out: Location,
    min_confidence: float = Reporting().min_confidence,
    threads: int | None = None,
    link: bool = False,
) -> "Sorted":
    """Copy the photos and videos in `folder` into `out`, in a folder for each label."""
    from foveate.models.sorting import job, journal

    source, out = user_path(folder), user_path(out)
    reporting = Reporting(min_confidence)
    check_threads(threads := min(os.cpu_count() or 1, MOST_THREADS) if threads is None else threads)
    job.check_folders(source, out)
    recognizer = Recognizer.from_bundle(bundle := library.runnable_bundle(model))
    name = model if model in (library.DEFAULT, library.COMMON) else user_path(model).absolute()
    about = journal.About(os.fsencode(name), checksum(bundle / MANIFEST), recognizer.labels)
    return job.sort(recognizer, about, source, out, reporting, threads, link)


class Source(NamedTuple):
    """A sorted folder, or else the visits of a board or of this machine."""

    folder: Path | None = None
    host: "Host | None" = None
    query: Query = Query()
    state_dir: str | None = None


def _visits(source: Source, model: str | None, scratch: Path) -> tuple[list["Item"], list[str]]:
    from foveate.firmware_scripts import remote
    from foveate.models.review import items

    if not (model or source.host):
        raise FoveateError("Give a sorted folder, a --host, or the --model that has run here.")
    recognizer = Recognizer.from_bundle(library.runnable_bundle(model)) if model else None
    fetched, names = list[tuple[Event, Path]](), itertools.count()

    def save(visit: Event, snapshot: bytes) -> None:
        fetched.append((visit, scratch / f"{next(names)}.snapshot"))
        fetched[-1][1].write_bytes(snapshot)

    request = lookup.Request(source.query, wants_pictures=True, state_dir=source.state_dir)
    log.info("Fetching the visits")
    host = source.host
    answer = remote.visits(host, request, save) if host else lookup.answer(request, save)
    if not fetched:
        raise FoveateError(f"There is nothing to review. {' '.join(answer.notes)}")
    if recognizer:
        geometry, labels = recognizer.steps.geometry, recognizer.labels
    elif answer.manifest:
        manifest = msgspec.json.decode(answer.manifest, type=Manifest)
        geometry, labels = manifest.geometry, manifest.labels
    else:
        raise FoveateError("The board does not say which model it runs. Give it as --model.")

    def item(pair: tuple[Event, Path]) -> "Item":
        return items.of_visit(pair[0], pair[1].read_bytes(), scratch, geometry, recognizer)

    return list(track(in_parallel(item, fetched), "Reading the visits", len(fetched))), labels


def _reading_ahead(stack: ExitStack, checkpoint: Path) -> Callable[[list[Path]], object]:
    """While a person thinks, the encoders read what was saved, so that `train` need not."""

    def read(paths: list[Path]) -> None:
        from foveate.models.edge_preset.examples import read_ahead

        try:
            read_ahead(checkpoint, paths)
        except (FoveateError, OSError) as error:  # such as a picture that was taken back
            log.debug("Not read ahead: %s", error)

    stack.callback((pool := ThreadPoolExecutor(1)).shutdown, cancel_futures=True)
    return lambda paths: [pool.submit(read, [path]) for path in paths]


@contextmanager
def review(
    source: Source, out: Path, model: str | None, address: str, token: str | None
) -> Iterator[tuple[str, str]]:
    """Serves the page. Gives its link, and the command that trains on its answers."""
    from foveate.edge.view.server import Server
    from foveate.models.review import corrections, items, pages

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if source.folder:
            found, about = items.of_sorted(source.folder, scratch)
            labels, model = about.labels, model or os.fsdecode(about.model)
        else:
            found, labels = _visits(source, model, scratch)
        saved = corrections.Corrections(out, labels, found)
        checkpoint = user_path(model or "")
        refits = (checkpoint / EXAMPLES).is_file() and library.can_train()
        words = "foveate", "train", out, "--out", os.path.relpath(checkpoint) if refits else "MODEL"
        command = printable(shlex.join(map(str, words)))
        on_saved = _reading_ahead(stack, checkpoint) if refits else lambda _: None
        page, token = pages.Review(found, saved, command, on_saved), token or view_token(None)
        stack.callback((server := Server(address, token, page.routes(), page.assets())).close)
        yield link(server.url, server.token), command
