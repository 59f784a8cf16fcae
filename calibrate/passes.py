"""Scores the visits of the real camera loop against the passes that are known for a video."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.errors import FoveateError
from foveate.edge.listener import Listener
from foveate.edge.loop import Loop
from foveate.edge.outputs.dispatch import Dispatch
from foveate.edge.outputs.settings import Outputs
from foveate.edge.records import Event, FrameResult
from foveate.edge.runtime.recognizer import Recognizer
from foveate.edge.sources.frames import Frame
from foveate.edge.sources.opening import open_source

FILE = "passes.csv"
MAX_BYTES = 16 * 2**20
LAST_S = 1.0  # of the labelled frames, in which something may be only partly through


class Pass(msgspec.Struct):
    frame: int  # in which it is in view
    kind: str


class Known(NamedTuple):
    passes: list[Pass]
    labelled: tuple[int, float]  # the first and last frames in which every pass is listed


class VideoEvaluation(msgspec.Struct):
    model: str
    frames: int
    passes: int
    found: int
    missed: list[Pass]
    extra: list[Event]
    visits: list[Event]
    fixations: int


def _rows(path: Path) -> list[dict[str, str]]:
    if not path.is_file():
        raise FoveateError(
            f"{path} does not exist. To evaluate a video, list its passes there or in --passes, "
            "with the columns `frame` and `kind`."
        )
    if path.stat().st_size > MAX_BYTES:
        raise FoveateError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line.strip(",;\t ")]
    except UnicodeError:
        raise FoveateError(f"{path} is not UTF-8. Save it with that encoding.") from None
    delimiter = max(",;\t", key="".join(lines[:1]).count)
    header, *rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)) or [[]]
    names = [name.strip().casefold() for name in header]
    if missing := [name for name in ("frame", "kind") if name not in names]:
        raise FoveateError(f"{path} has no column `{missing[0]}`.")
    return [dict(zip(names, map(str.strip, row), strict=False)) for row in rows]


def read_passes(path: Path, video: Path) -> Known:
    """With a `clip` column, only the rows that name this video count."""
    rows, names = _rows(path), {video.stem.casefold(), video.name.casefold()}
    ours = [row for row in rows if row.get("clip", video.stem).casefold() in names]
    if rows and not ours:
        raise FoveateError(f"{path} has no clip named {video.stem}.")

    def number(row: dict[str, str], column: str) -> int:
        if not (text := row.get(column, "").removesuffix(".0")).isdecimal():
            raise FoveateError(f"{path}: `{column}` must be a frame's number, not {text!r}.")
        return int(text)

    first = min((number(r, "labelled_from") for r in ours if r.get("labelled_from")), default=0)
    ends = [number(row, "labelled_to") for row in ours if row.get("labelled_to")]
    passes = [Pass(number(row, "frame"), row.get("kind", "")) for row in ours]
    return Known(sorted(passes, key=lambda one: one.frame), (first, max(ends, default=math.inf)))


def _accepted(kind: str, labels: Sequence[str], groups: Mapping[str, Sequence[int]]) -> set[str]:
    """The visits' labels that count for a kind: its own, and those of its group."""
    kind, names = kind.casefold(), [label.casefold() for label in labels]
    if kind not in (*names, *groups):
        known = ", ".join([*dict.fromkeys([*groups, *labels])][:20])
        raise FoveateError(f"The model has no label or group {kind!r}. It has {known}.")
    return {kind, *(names[index] for index in groups.get(kind, ()))}


def match(
    visits: Sequence[Event], known: Known, recognizer: Recognizer, last_frames: int
) -> tuple[list[Pass], list[Event]]:
    """The passes that no visit of their kind spans, and the visits that found none."""
    spans = sorted(((v.frames, v) for v in visits if v.frames), key=lambda pair: pair[0][1])
    missed = []
    # Taking the passes in order, each with the visit that ends first, matches as many as can be.
    for one in known.passes:
        labels = _accepted(one.kind, recognizer.labels, recognizer.groups)
        for index, ((first, last), visit) in enumerate(spans):
            if first <= one.frame <= last and (visit.label or "").casefold() in labels:
                del spans[index]
                break
        else:
            missed.append(one)
    begins, ends = known.labelled
    return missed, [
        v for (first, last), v in spans if begins <= first and last <= ends - last_frames
    ]


def evaluate_video(
    recognizer: Recognizer, video: Path, passes: Path | None, tau: float | None, report: Path | None
) -> VideoEvaluation:
    """`report` is a folder for the visits' snapshots."""
    known = read_passes(passes or video.with_name(FILE), video)
    match([], known, recognizer, 0)  # an unknown kind is refused before the video is played
    source, tally = open_source(str(video), every_frame=True), Counts()
    with Loop([Camera(recognizer, source, tau=tau)], Budget()) as loop:
        loop.listen(tally)
        loop.listen(Dispatch(loop, Outputs(snapshots=report)))
        visits = [msgspec.structs.replace(event) for event in loop.events()]  # without pictures
    missed, extra = match(visits, known, recognizer, round(LAST_S / source.period_s))
    counts = tally.frames, len(known.passes), len(known.passes) - len(missed)
    return VideoEvaluation(recognizer.description, *counts, missed, extra, visits, tally.fixations)


class Counts(Listener):
    frames = fixations = 0

    def frame(self, result: FrameResult, frame: Frame) -> None:
        self.frames, self.fixations = self.frames + 1, self.fixations + result.new_fixations
