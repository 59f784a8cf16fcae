"""Which pictures belong together as bursts, days and sites, and so must be held out together.

A model that has seen one frame of a burst knows the others by their background.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags
from PIL import Image as pil

from foveate.edge.images import Image
from foveate.edge.runtime.geometry import resize

FOLDS = 5
THUMBNAIL, CHANGE_SIDE = 64, 32
SAME_VIEW, SAME_MOMENT, SAME_PICTURE = 0.45, 0.6, 0.95  # correlations of fine texture
BURST_GAP_S = 30
COMPARED, BLOCK, NEIGHBOURS = 20_000, 256, 8  # with each picture; at once; kept for each
LEAST_SPREAD, LEAST_JUDGED = 0.1, 0.6  # of a class outside its largest group; of the pictures
Links = list[tuple[int, int]]

pillow_heif.register_heif_opener()


class Picture(NamedTuple):
    thumbnail: np.ndarray
    time: datetime | None
    site: str
    label: int | None  # None if it is empty, or unlabelled


class Grouping(NamedTuple):
    groups: np.ndarray  # of each picture
    evidence: list[str]  # what linked pictures
    confounded: set[int]  # classes that the pictures cannot tell from their background
    changes: dict[int, np.ndarray]  # where a picture differs from others of its view


def thumbnail(image: Image) -> np.ndarray:
    return cv2.cvtColor(resize(image, THUMBNAIL, THUMBNAIL), cv2.COLOR_RGB2GRAY)


def capture_time(path: Path) -> datetime | None:
    try:
        with pil.open(path) as picture:
            tags = picture.getexif().get_ifd(ExifTags.IFD.Exif)
        return datetime.strptime(tags[ExifTags.Base.DateTimeOriginal][:19], "%Y:%m:%d %H:%M:%S")
    except (OSError, KeyError, TypeError, ValueError, pil.DecompressionBombError):
        return None


def _texture(small: np.ndarray) -> np.ndarray:
    """Band-passed and locally normalised, so that light matters little. Without info bars."""
    grey = small.astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), 0.8) - cv2.GaussianBlur(grey, (0, 0), 3)
    band /= np.sqrt(cv2.GaussianBlur(band * band, (0, 0), 4)) + 1
    return band[6:-6:2, ::2].ravel()


def _unit(rows: np.ndarray) -> np.ndarray:
    rows -= rows.mean(1, keepdims=True)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-3
    return rows


def textures(thumbnails: list[np.ndarray]) -> np.ndarray:
    return _unit(np.stack([_texture(small) for small in thumbnails]))


def _alike(rows: np.ndarray, least: float) -> Iterator[tuple[int, np.ndarray]]:
    """For each row, the others that are like it, the most alike first."""
    for start in range(0, len(rows), BLOCK):
        first = max(min(start - COMPARED // 2, len(rows) - COMPARED), 0)
        likeness = rows[start : start + BLOCK] @ rows[first : first + COMPARED].T
        for index, found in enumerate(likeness, start):
            found[index - first] = 0
            others = np.flatnonzero(found > least)
            if len(others):
                # The first of them ties a large clique together.
                kept = [*others[np.argsort(-found[others])[:NEIGHBOURS]], others[0]]
                yield index, first + np.array(kept)


def copies(thumbnails: list[np.ndarray]) -> Links:
    """Pairs that may be the same picture, with the earlier one first."""
    alike = _alike(textures(thumbnails), SAME_PICTURE)
    pairs = {(min(index, n), max(index, n)) for index, others in alike for n in others.tolist()}
    return [(a, b) for a, b in sorted(pairs) if cv2.absdiff(thumbnails[a], thumbnails[b]).max() < 8]


def components(count: int, links: Links) -> np.ndarray:
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for one, other in links:
        low, high = sorted((root(one), root(other)))
        parents[high] = low
    return np.array([root(index) for index in range(count)])


def _sharing(keys: Sequence[Hashable]) -> Links:
    first: dict[Hashable, int] = {}
    links = ((first.setdefault(key, index), index) for index, key in enumerate(keys) if key)
    return [(one, other) for one, other in links if one != other]


def _bursts_in_time(pictures: Sequence[Picture]) -> Links:
    timed = sorted((p.site, p.time, index) for index, p in enumerate(pictures) if p.time)
    return [
        (one, other)
        for (site, time, one), (next_site, then, other) in itertools.pairwise(timed)
        if site == next_site and (then - time).total_seconds() <= BURST_GAP_S
    ]


def _change(own: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    stack = np.array([own, *others], np.float32)
    stack = (stack - stack.mean((1, 2), keepdims=True)) / (stack.std((1, 2), keepdims=True) + 1)
    difference = np.median(np.abs(stack[1:] - stack[0]), axis=0)
    return cv2.resize(difference, (CHANGE_SIDE,) * 2).astype(np.float16)


def spread_classes(groups: Sequence[int], labels: Sequence[int | None]) -> set[int | None]:
    """Those that are not almost wholly in one group, and so can be both taught and tested."""
    sizes, largest = Counter(labels), Counter[int | None]()
    for (_, label), count in Counter(zip(groups, labels, strict=True)).items():
        largest[label] = max(largest[label], count)
    return {label for label, size in sizes.items() if largest[label] <= (1 - LEAST_SPREAD) * size}


def _can_hold_out(groups: list[int], labels: list[int | None]) -> bool:
    spread, named = spread_classes(groups, labels), [n for n in labels if n is not None] or labels
    judged = sum(label in spread for label in named)
    return len(set(groups)) >= FOLDS and judged >= LEAST_JUDGED * len(named)


def _confounded(sites: list[int], labels: list[int | None]) -> set[int]:
    """Classes that were seen at one site, where no other class was."""
    seen_at = defaultdict(set)
    for site, label in zip(sites, labels, strict=True):
        seen_at[site].add(label)
    in_company = {label for classes in seen_at.values() if len(classes) > 1 for label in classes}
    alone = set(labels) - spread_classes(sites, labels) - in_company
    return {label for label in alone if label is not None}


def find_groups(pictures: Sequence[Picture], trained: int) -> Grouping:
    """The coarsest groups that leave enough to hold out, among the first `trained` pictures."""
    patterns = textures([picture.thumbnail for picture in pictures])
    views, changes = Links(), {}
    for index, others in _alike(patterns, SAME_VIEW):
        views += [(index, other) for other in others.tolist()]
        if behind := [pictures[other].thumbnail for other in others[:-1] if other < trained]:
            changes[index] = _change(pictures[index].thumbnail, behind)
    # One camera's bursts are told apart by what differs from its usual view.
    view_of = components(len(pictures), views)
    for view, count in Counter(view_of.tolist()).items():
        if count > 2 * NEIGHBOURS:
            patterns[view_of == view] -= np.median(patterns[view_of == view], axis=0)
    alike = _alike(_unit(patterns), SAME_MOMENT)
    moments = [(index, other) for index, others in alike for other in others.tolist()]

    bursts = {"capture time": _bursts_in_time(pictures), "likeness": moments}
    days = {"day": _sharing([picture.time and picture.time.date() for picture in pictures])}
    named = {"subfolder or video": _sharing([picture.site for picture in pictures])}
    seen = bursts | {"likeness": moments + views}
    labels = [picture.label for picture in pictures[:trained]]

    def linked(level: dict[str, Links]) -> np.ndarray:
        return components(len(pictures), [link for links in level.values() for link in links])

    confounded = _confounded(linked(seen | named)[:trained].tolist(), labels)
    levels = [seen | named | days, seen | named, seen | days, seen]
    for level in (*levels, bursts | named, bursts | days, bursts):
        if _can_hold_out((groups := linked(level))[:trained].tolist(), labels):
            break
    evidence = [name for name, links in level.items() if links]
    return Grouping(groups, evidence, confounded, changes)


def deal(groups: Sequence[int], labels: Sequence[int | None]) -> list[int]:
    """Stratified folds of whole groups. Groups that follow each other stay together too."""
    members = defaultdict(list)
    for group, label in zip(groups, labels, strict=True):
        members[group].append(label)
    by_class = defaultdict(list)
    for group, found in members.items():
        named = Counter(label for label in found if label is not None)
        by_class[named.most_common(1)[0][0] if named else None].append(group)
    fold_of: dict[int, int] = {}
    for turn, own in enumerate(by_class.values()):
        sizes = np.array([len(members[group]) for group in own])
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        fold_of.update(
            zip(own, ((turn + FOLDS * middles) % FOLDS).astype(int).tolist(), strict=True)
        )
    return [fold_of[group] for group in groups]
