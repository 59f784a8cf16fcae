"""Decides which track each blob of a picture belongs to."""

from collections import defaultdict

from foveate.edge.tracking.blobs import Blob
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.tracks import FADED_CONTRAST, Track

PIECE_GAP = 0.3  # of a track's size: blobs that are further apart are different objects
COMPANION_S = 0.5  # in one blob and at one speed, after which two pieces are one object
ENTERING_HITS = 4  # after which a faint track does not turn into something far larger
SWALLOWED_S = 3.0  # in another's blob, after which what arose inside the picture is a piece
DART, SAME_LOOK = 2.5, 0.8  # times its size in one step, and an unlikeness


def assign(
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
            is_parting = blob.region not in claims and is_beside(blob.region, crowded)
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


def is_beside(one: Region, other: Region) -> bool:
    return one.gap(other) < 2 * PIECE_GAP * max(one.size, other.size)
