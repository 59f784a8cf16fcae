"""Links blobs into tracks: one for each object, through stops, occlusions and breaking up."""

import math
from collections import defaultdict
from collections.abc import Callable

from foveate.edge.tracking.blobs import Blob, Salience
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.tracks import FADED_CONTRAST, Track

MOST_TRACKS = 32
PIECE_GAP = 0.3  # of a track's size: blobs that are further apart are different objects
LOOSEST = 1.35  # times the area of two pieces, that a box around both may have
SPECK = 0.1  # of its area: a smaller blob beside it does not widen its box
COMPANION_S = 0.5  # in one blob and at one speed, after which two pieces are one object
APART_S = 0.25  # by itself, after which a large piece is an object of its own
ENTERING_HITS = 4  # after which a faint track does not turn into something far larger
SWALLOWED_S = 3.0  # in another's blob, after which what arose inside the picture is a piece
DART, SAME_LOOK = 2.5, 0.8  # times its size in one step, and an unlikeness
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
        own, shared, loose = _assign(blobs, expected, now_s)
        for track, pieces in own.items():
            whole, others = _joined(pieces, expected[track])
            track.bounds = bounds
            if whole not in shared.values() or not track.colour:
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
            track = Track(whole, now_s, seconds, bounds, colour=colours[largest])
            track.parent = _nearest_beside(whole, expected)
            self.tracks.append(track)

    def confirm(self, salience: Callable[[Region], Salience]) -> None:
        for track in self.tracks:
            is_due = track.hits > 1 and track.seen_s >= self._confirming_s - 1e-6
            if is_due and track.is_visible and not (track.is_striking or track.is_shared):
                track.judge(salience(track.region))

    def remove(self, track: Track) -> None:
        self.tracks.remove(track)


def _lives(track: Track, now_s: float, seconds: float) -> bool:
    is_fresh = now_s - track.last_s < 1.5 * seconds and track.shared_s < HIDDEN_S
    return not track.merged_into and (track.is_confirmed or is_fresh)


def _assign(
    blobs: list[Blob], expected: dict[Track, Region], now_s: float
) -> tuple[dict[Track, list[Region]], dict[Track, Region], list[Region]]:
    """Each track's own blobs, the blobs that tracks share, and those that have no track."""
    reach = {track: track.reach(now_s) for track in expected}
    claims = defaultdict(list)
    for track, around in reach.items():
        if near := [blob.region for blob in blobs if _may_be(track, around, blob, expected[track])]:
            claims[max(near, key=lambda blob: (blob.iou(expected[track]), blob.area))].append(track)
    _release(claims, blobs)
    _rescue(claims, blobs, expected)
    own, shared, loose = defaultdict(list), dict[Track, Region](), []
    for blob, tracks in claims.items():
        if len(tracks := _distinct(tracks)) == 1:
            own[tracks[0]].append(blob)
        # One that explains the blob alone goes on following it, and hides the others.
        elif (best := max(tracks, key=lambda t: blob.iou(expected[t]))) and all(
            3 * other.region.area < best.region.area for other in tracks if other is not best
        ):
            own[best].append(blob)
            shared |= {track: blob for track in tracks if track is not best}
        else:
            shared |= dict.fromkeys(tracks, blob)
    for found in blobs:
        if (blob := found.region) not in claims:
            holders = [
                t
                for t in own
                if reach[t].intersection(blob) > blob.area / 2 and not t.is_too_faint(found)
            ]
            if holders:
                own[max(holders, key=lambda t: expected[t].overlap(blob))].append(blob)
            else:
                loose.append(blob)
    return own, shared, loose


def _release(claims: dict[Region, list[Track]], blobs: list[Blob]) -> None:
    """A blob that parts from a shared one is whichever of the sharing tracks it looks like."""
    for crowded, tracks in list(claims.items()):
        for blob in blobs:
            sharing = [track for track in tracks if track.is_shared and track.is_confirmed]
            is_parting = blob.region not in claims and _is_beside(blob.region, crowded)
            if len(tracks) > 1 and sharing and is_parting:
                unlike = {track: track.unlikeness(blob) for track in sharing}
                if unlike[likest := min(unlike, key=unlike.__getitem__)] < 1:
                    tracks.remove(likest)
                    claims[blob.region] = [likest]


def _rescue(
    claims: dict[Region, list[Track]], blobs: list[Blob], expected: dict[Track, Region]
) -> None:
    """What darts, or stops dead, is not where it was expected, but still looks the same."""
    placed = {track for tracks in claims.values() for track in tracks}
    pairs = [
        (unlikeness, track, blob.region)
        for track in expected
        if track.is_visible and track not in placed
        for blob in blobs
        if blob.region not in claims and blob.contrast > FADED_CONTRAST
        if min(blob.region.gap(r) for r in (track.region, expected[track]))
        < DART * blob.region.size
        if (unlikeness := track.unlikeness(blob)) < SAME_LOOK
    ]
    for _, track, region in sorted(pairs, key=lambda pair: pair[0]):
        if track not in placed and region not in claims:
            claims[region] = [track]
            placed.add(track)


def _may_be(track: Track, reach: Region, found: Blob, expected: Region) -> bool:
    blob = found.region
    if found.is_still and track.is_remnant(blob):
        return False
    if track.is_too_faint(found) and not (track.is_visible and expected.iou(blob) > 0.3):
        return False
    if track.hits == 1:  # its speed is not known yet
        return reach.gap(blob) < min(reach.size, blob.size) / 2
    if not track.is_striking and track.hits > ENTERING_HITS and not track.is_like(blob):
        return track.is_confirmed and blob.area < track.region.area and reach.overlap(blob) > 0.3
    return reach.overlap(blob) > 0.3


def _distinct(tracks: list[Track]) -> list[Track]:
    """Of the tracks in one blob, merges those that are pieces of another."""
    if any(track.is_visible and track.is_confirmed and not track.parent for track in tracks):
        # One that is lost is not found again just because another object passes its place.
        tracks = [track for track in tracks if track.is_visible or track.is_resident]
    kept: list[Track] = []
    for track in sorted(tracks, key=lambda track: not track.is_confirmed):
        if whole := next((other for other in kept if _is_piece(track, other)), None):
            whole.merge(track)
        else:
            kept.append(track)
    return kept


def _is_piece(younger: Track, older: Track) -> bool:
    if not younger.is_confirmed:
        # What has only just come in over the border may still be an object of its own.
        is_newcomer = younger.was_born_cut and younger.hits > 1 and not younger.parent
        return not (is_newcomer and older.is_confirmed)
    if younger.parent is older and not (younger.has_entered and not older.has_entered):
        if not younger.keeps_pace_with(older) and younger.has_travelled and older.has_travelled:
            return False
        return not younger.has_entered or younger.keeps_pace_with(older)
    if younger.shared_s > SWALLOWED_S and not younger.has_entered:
        return True
    came = [track.has_come for track in (younger, older)]
    together = max(younger.shared_s, older.shared_s) >= COMPANION_S
    return not any(came) or (not all(came) and together and younger.keeps_pace_with(older))


def _is_beside(one: Region, other: Region) -> bool:
    return one.gap(other) < 2 * PIECE_GAP * max(one.size, other.size)


def _nearest_beside(region: Region, expected: dict[Track, Region]) -> Track | None:
    beside = (t for t, place in expected.items() if t.is_confirmed and _is_beside(place, region))
    return min(beside, key=lambda t: math.dist(expected[t].centre, region.centre), default=None)


def _review_parent(track: Track, now_s: float) -> None:
    """A piece becomes an object by going its own way, and takes the place of a lost whole."""
    if track.parent is None or not track.is_visible:
        return
    parent = track.parent = track.parent.whole() or track.parent
    if (
        parent is track
        or not _is_beside(parent.expected(now_s), track.region)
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
