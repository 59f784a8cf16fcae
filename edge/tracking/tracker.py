"""Links blobs into tracks: one for each object, through stops, occlusions and breaking up."""

import math
from collections.abc import Callable

from foveate.edge.tracking.association import PIECE_GAP, assign, is_beside
from foveate.edge.tracking.blobs import Blob, Salience
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.tracks import Track

MOST_TRACKS = 32
LOOSEST = 1.35  # times the area of two pieces, that a box around both may have
SPECK = 0.1  # of its area: a smaller blob beside it does not widen its box
APART_S = 0.25  # by itself, after which a large piece is an object of its own
HIDDEN_S = 1.0  # that an unconfirmed track may spend inside another's blob


class Tracker:
    def __init__(self, confirming_s: float) -> None:
        """No track is confirmed before it has lasted for `confirming_s`."""
        self.tracks: list[Track] = []  # the oldest first
        self._confirming_s = confirming_s

    def update(self, blobs: list[Blob], bounds: Region, now_s: float, seconds: float) -> None:
        """Tracks stay until they are removed, except those that are merged or never confirmed."""
        expected = {
            track: track.expected(now_s)
            for track in self.tracks
            if track.is_visible or track.is_resident or not track.is_leaving
        }
        colours = {blob.region: blob.colour for blob in blobs}
        still = {blob.region for blob in blobs if blob.is_still}
        own, shared, loose = assign(blobs, expected, now_s)
        for track, pieces in own.items():
            whole, others = _joined(pieces, expected[track])
            track.bounds = bounds
            if whole not in shared.values():
                track.colour = colours[max(pieces, key=lambda piece: piece.area)]
            track.move(whole, now_s, seconds)
            if not still.issuperset(pieces):
                track.stirred_s = now_s
            loose += [] if track.is_resident else others
        for track, blob in shared.items():
            if track not in own:
                track.coast(blob, now_s, seconds)
        for track in self.tracks:
            track.is_visible = track in own or track in shared
        for track in self.tracks:
            _review_parent(track, now_s)
        self.tracks = [track for track in self.tracks if _lives(track, now_s, seconds)]
        while loose and len(self.tracks) < MOST_TRACKS:
            largest = max(loose, key=lambda region: region.area)
            whole, loose = _joined(loose, largest)
            track = Track(whole, now_s, seconds, bounds, colours[largest])
            track.parent = _nearest_beside(whole, expected)
            self.tracks.append(track)

    def confirm(self, salience: Callable[[Region], Salience]) -> None:
        for track in self.tracks:
            is_due = track.hits > 1 and track.seen_s >= self._confirming_s - 1e-6
            if is_due and track.is_visible and not (track.is_striking or track.is_shared):
                track.judge(salience(track.region))

    def remove(self, track: Track) -> None:
        self.tracks.remove(track)
        for other in self.tracks:
            other.parent = None if other.parent is track else other.parent


def _lives(track: Track, now_s: float, seconds: float) -> bool:
    is_fresh = now_s - track.last_s < 1.5 * seconds and track.shared_s < HIDDEN_S
    return not track.merged_into and (track.is_confirmed or is_fresh)


def _nearest_beside(region: Region, expected: dict[Track, Region]) -> Track | None:
    beside = (t for t, place in expected.items() if t.is_confirmed and is_beside(place, region))
    return min(beside, key=lambda t: math.dist(expected[t].centre, region.centre), default=None)


def _review_parent(track: Track, now_s: float) -> None:
    """A piece becomes an object by going its own way, and takes the place of a lost whole."""
    if track.parent is None or not track.is_visible:
        return
    parent = track.parent = track.parent.whole() or track.parent
    if (
        parent is track
        or not is_beside(parent.expected(now_s), track.region)
        or (parent.is_leaving and not track.keeps_pace_with(parent))
    ):
        track.parent = None
    elif parent.is_visible:
        ours, theirs = track.region, parent.region
        # One above the other at one speed, they are legs and a body.
        is_stacked = theirs.x0 < ours.centre[0] < theirs.x1 and track.keeps_pace_with(parent)
        if (
            track.has_come
            and track.seen_s > APART_S
            and 2 * ours.area > theirs.area
            and not is_stacked
        ):
            track.parent = None
    elif track.is_confirmed and not (track.merged_into or parent.is_remnant(track.region)):
        parent.move(track.region, now_s, 0)
        parent.velocity, parent.is_visible = track.velocity, True
        parent.merge(track)


def _joined(pieces: list[Region], expected: Region) -> tuple[Region, list[Region]]:
    """The piece that is most like `expected` with those near it, and the others."""
    whole = max(pieces, key=expected.iou)
    others = [piece for piece in pieces if piece is not whole]
    for piece in sorted(others, key=whole.gap):
        both = Region.around([whole, piece])
        is_near = piece.gap(whole) <= PIECE_GAP * max(whole.size, expected.size)
        if not is_near or both.area > LOOSEST * (whole.area + piece.area):
            continue
        others.remove(piece)
        if piece.area > SPECK * whole.area or expected.overlap(piece) > 0.8:
            whole = both
    return whole, others
