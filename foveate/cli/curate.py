"""`sort` and `review`."""

import contextlib
import shlex
import signal
import threading
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from foveate.cli import options, output
from foveate.cli.visits import WHEN, moment, write_table
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path

if TYPE_CHECKING:
    from foveate.models.sorting.tables import Count

LISTED_DAYS, LISTED_LABELS = 31, 4
VISITS = "Choosing visits"


def _show_counts(counts: list["Count"]) -> None:
    files, bursts, days = Counter[str](), Counter[str](), dict[str, list[str]]()
    for count in counts:
        files[count.label] += count.files
        bursts[count.label] += count.bursts
        days.setdefault(count.day, []).append(f"{count.files} {count.label}")
    rows = ((label, str(count), str(bursts[label])) for label, count in files.most_common())
    write_table(("label", "files", "bursts"), rows, 2)
    if any(days) and len(days) <= LISTED_DAYS:
        output.say("")
        for day, found in days.items():
            more = ", ..." * (len(found) > LISTED_LABELS)
            output.say(f"{day or 'no date':10}  {', '.join(found[:LISTED_LABELS])}{more}")


def sort(
    model: Annotated[str, Argument(help="A checkpoint, a bundle, `default` or `common`.")],
    folder: Annotated[Path, Argument(help="Photos and videos, such as a camera's card.")],
    out: Annotated[Path, Option(help="Gets a folder for each label, and results.csv.")],
    min_confidence: Annotated[float, Option(help="What is less sure is `uncertain`.")] = 0.6,
    link: Annotated[bool, Option("--link", help="Make symbolic links, not copies.")] = False,
    threads: Annotated[int | None, Option(help="Default: one for each core, up to 8.")] = None,
) -> None:
    """Sort a camera's card: foveate sort common card --out sorted"""
    from foveate import curating

    found = curating.sort(model, folder, out, min_confidence, threads, link)
    _show_counts(found.counts)
    for error in found.errors:
        output.note(f"Not sorted: {error}")
    if found.duplicates:
        output.note(f"{found.duplicates} duplicates are listed, but not copied or counted.")
    output.note(f"Saved {out}, with results.csv and counts.csv. To correct the model:")
    output.note(f"  {shlex.join(['foveate', 'review', str(out), '--out', 'photos'])}")
    if found.errors:
        raise Exit(1)


def review(
    folder: Annotated[
        Path | None, Argument(metavar="[SORTED]", help="The --out of `foveate sort`.")
    ] = None,
    out: Annotated[Path, Option(help="The class folders that answers are added to.")] = Path(
        "photos"
    ),
    model: Annotated[
        str | None, Option(help="The checkpoint to be corrected. Default: the one that sorted.")
    ] = None,
    address: Annotated[str, Option(help="PORT or HOST:PORT. Default: any free port.")] = "0",
    token: Annotated[str | None, Option(envvar="FOVEATE_TOKEN", help="Default: random.")] = None,
    camera: Annotated[
        list[str] | None, Option(help="Only this camera's.", rich_help_panel=VISITS)
    ] = None,
    since: Annotated[str | None, Option(help=f"Such as {WHEN}.", rich_help_panel=VISITS)] = None,
    limit: Annotated[
        int, Option(min=1, max=20_000, help="The newest so many.", rich_help_panel=VISITS)
    ] = 500,
    state_dir: Annotated[
        str | None, Option(help="Only the history in this folder.", rich_help_panel=VISITS)
    ] = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Correct a model in the browser: foveate review sorted --out photos"""
    from foveate import curating
    from foveate.edge.history.queries import Query

    board = options.board(host, ssh_config, prefix)
    if folder and (board or camera or since or state_dir):
        raise FoveateError("Review either a sorted folder or visits, and not both at once.")
    query = Query(tuple(camera or ()), since=moment(since) if since else None, limit=limit)
    source = curating.Source(folder and user_path(folder), board, query, state_dir)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with curating.review(source, user_path(out), model, address, token) as (link, command):
        with contextlib.suppress(KeyboardInterrupt):
            output.note(f"Open this link. Each answer is saved into {out} at once; Ctrl-C ends.")
            output.say(link)
            threading.Event().wait()
        output.note(f"To learn from the answers: {command}")
