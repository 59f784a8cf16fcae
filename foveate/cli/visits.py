"""`visits`, which lists and counts what the history holds."""

import csv
import io
import os
import re
import time
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option

from foveate.cli import options, output
from foveate.edge import units
from foveate.edge.errors import FoveateError
from foveate.edge.history import lookup
from foveate.edge.history.lookup import Answer, Request
from foveate.edge.history.queries import GROUPS, Query, counted
from foveate.edge.outputs.names import as_cell, escaped
from foveate.edge.records import Event

TABLE_ROWS = 50
DAYS_AGO = {"today": 0, "yesterday": 1}
WHEN = "today, yesterday, 2027-01-31, 2027-01-31 18:00, or a time ago such as 2h"
COLUMNS = ("start", "camera", "label", "confidence", "duration_s", "id", "snapshot", "file")


def moment(text: str, end_of_day: bool = False) -> float:
    """In local time, unless it has an offset. A day as an upper bound is included."""
    typed = text.strip()
    try:
        if typed.lower() in DAYS_AGO:
            typed = str(date.today() - timedelta(DAYS_AGO[typed.lower()]))
        if not re.match(r"\d{4}[-/]", typed):
            if typed.replace(".", "").isdigit():  # it could be days, a year, or Unix seconds
                raise ValueError
            return time.time() - units.DURATION.parse(typed.removesuffix("ago"))
        when = datetime.fromisoformat(typed.replace("/", "-").upper().replace("Z", "+00:00"))
        return (when + timedelta(end_of_day and len(typed) == len("2027-01-31"))).timestamp()
    except (ValueError, OverflowError, FoveateError):
        raise FoveateError(f"Cannot read {text!r} as a time. Write {WHEN}.") from None


def _groups(count: bool, by: list[str] | None) -> tuple[str, ...]:
    names = [name.strip().lower() for text in by or () for name in text.split(",")]
    if unknown := set(names) - set(GROUPS):
        raise FoveateError(f"Cannot count by {min(unknown)!r}. Choose from {', '.join(GROUPS)}.")
    return tuple(dict.fromkeys(names or ["label"] * count))


def _write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(header)
    writer.writerows(rows)
    output.write(text.getvalue().encode())


def write_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: int) -> None:
    """The last few columns are `numbers`."""
    lines = [header, *([output.printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = "<" * (len(header) - numbers) + ">" * numbers
    pattern = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    output.write("".join(pattern.format(*line) + "\n" for line in lines).encode())


def _show_counts(answer: Answer, by: Sequence[str], json: bool, as_csv: bool) -> None:
    counts, header = counted(answer.slots, by), (*by, "visits")
    if json:
        rows = (dict(zip(header, (*keys, count), strict=True)) for keys, count in counts)
        output.write(msgspec.json.Encoder().encode_lines(list(rows)))
    elif as_csv:
        _write_csv(header, ((*map(as_cell, keys), count) for keys, count in counts))
    else:
        total = "total", *[""] * (len(by) - 1), str(sum(count for _, count in counts))
        write_table(header, [*((*keys, str(count)) for keys, count in counts), total], 1)


def _events(answer: Answer) -> list[Event]:
    return msgspec.json.Decoder(Event).decode_lines(b"\n".join(answer.visits))


def _clock(unix_s: float | None) -> str:
    return datetime.fromtimestamp(int(unix_s or 0)).isoformat(" ")


def _show_visits(answer: Answer, json: bool, as_csv: bool) -> None:
    if json:
        output.write(b"\n".join([*answer.visits, b""]))
    elif as_csv:
        rows = (
            (
                _clock(one.start),
                *(as_cell(one.camera), as_cell(one.label), f"{one.confidence:.3f}"),
                *(one.duration_s, one.id, one.snapshot, as_cell(one.file)),
            )
            for one in _events(answer)
        )
        _write_csv(COLUMNS, rows)
    elif answer.visits:
        cells = (
            (
                _clock(v.start),
                f"{v.camera}",
                f"{v.label}",
                f"{v.confidence:.0%}",
                f"{v.duration_s:.1f}",
            )
            for v in _events(answer)
        )
        write_table(("start", "camera", "label", "sure", "seconds"), cells, 2)


def _saver(folder: Path) -> lookup.Saver:
    from foveate.edge.files import user_path, write_bytes

    def save(visit: Event, content: bytes) -> None:
        stamp = _clock(visit.start).replace(":", "").replace(" ", "_")
        name = f"{stamp}-{escaped(f'{visit.id}-{visit.camera}')}.jpg"
        if not (path := user_path(folder) / escaped(visit.label or "") / name).exists():
            write_bytes(path, content)

    return save


def visits(
    camera: Annotated[list[str] | None, Option(help="Only this camera's; repeatable.")] = None,
    label: Annotated[list[str] | None, Option(help="Only with this label; repeatable.")] = None,
    since: Annotated[str | None, Option(help=f"Such as {WHEN}.")] = None,
    until: Annotated[str | None, Option(help="Written as --since is. A day is included.")] = None,
    min_confidence: Annotated[float | None, Option(min=0, max=1)] = None,
    limit: Annotated[
        int | None,
        Option("--limit", "-n", min=0, max=2**62, help="The newest so many; 0: all. A table: 50."),
    ] = None,
    count: Annotated[bool, Option("--count", help="Count them, by label.")] = False,
    by: Annotated[
        list[str] | None, Option(help=f"Count by {', '.join(GROUPS)}, or several.")
    ] = None,
    json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Write CSV.")] = False,
    save: Annotated[Path | None, Option(help="Copy their pictures into this folder.")] = None,
    state_dir: Annotated[str | None, Option(help="Only the history in this folder.")] = None,
    history_file: Annotated[str | None, Option(help="Only this history.")] = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """List or count past visits: foveate visits --since today --label person"""
    groups = _groups(count, by)
    if (json and as_csv) or (groups and save):
        raise FoveateError("--json does not go with --csv, nor --save with counting.")
    is_cut = limit is None and not (json or as_csv or save)
    bounds = moment(since) if since else None, moment(until, end_of_day=True) if until else None
    most = TABLE_ROWS if is_cut else limit or -1
    query = Query(tuple(camera or ()), tuple(label or ()), *bounds, min_confidence, most)
    request = Request(query, groups, save is not None, state_dir, history_file)
    saver = _saver(save) if save else None
    if board := options.board(host, ssh_config, prefix):
        from foveate.firmware_scripts import remote

        answer = remote.visits(board, request, saver)
    else:
        answer = lookup.answer(request, saver)
    for note in answer.notes:
        output.note(note)
    if groups:
        return _show_counts(answer, groups, json, as_csv)
    _show_visits(answer, json, as_csv)
    if is_cut and len(answer.visits) == TABLE_ROWS:
        output.note(f"These are the newest {TABLE_ROWS}. --limit 0 lists all.")


def answer_visits(request: str) -> None:
    """For `visits --host`: each picture as a line, and then the answer."""

    def send(visit: Event, content: bytes) -> None:
        output.say_json(lookup.Picture(visit, content))

    asked = msgspec.json.decode(request, type=Request)
    answer = lookup.answer(asked, send if asked.wants_pictures else None)
    if asked.wants_pictures and (bundle := os.environ.get("FOVEATE_BUNDLE")):
        answer.manifest = Path(bundle, "manifest.json").read_bytes()
    output.say_json(answer)
