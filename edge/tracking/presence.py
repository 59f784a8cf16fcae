"""Whether a visitor is there, where motion alone cannot tell.

One who was in the picture while the background was learned is part of it: a resident. A resident
vanishes by standing still, moves in pieces, and leaves a ghost on going. A door that a visitor has
moved, on the other hand, stays in the foreground when the visitor has gone.
"""

import math
from collections import deque
from dataclasses import dataclass, field

from foveate.edge.tracking.blobs import outline_ratio
from foveate.edge.tracking.motion import Ghost, Motion
from foveate.edge.tracking.regions import Region
from foveate.edge.tracking.subjects import Subject
from foveate.edge.tracking.tracks import WHOLE, Track

MISSED_S, STILL_S = 0.7, 1.5  # until the place of one that is lost, or is doubtful, is checked
RECHECK_S = 10.0
OUTLINED = 1.3  # the outline ratio from which a still blob is surely an object
GHOST_COLOUR = 60  # levels, between an object and what its ghost has replaced
GHOST_AREA = 0.2  # of the object's
PIECE_AREA, PIECE_ROAMING = 0.5, 3.0  # times the whole's area: a piece's own, and all it covers


@dataclass
class Presence:
    check: Subject | None = None  # a look at its place, which has yet to be concluded
    checked_s: float = -math.inf
    was_background: bool = False
    _ghosts: deque[Ghost] = field(default_factory=lambda: deque(maxlen=16))  # at its origin

    def place_to_check(self, track: Track, motion: Motion, now_s: float) -> Region | None:
        is_newly_lost = (
            not (track.is_visible or track.is_resident) and self.checked_s <= track.last_s
        )
        if (
            self.check
            or not motion.found
            or not (is_newly_lost or now_s > self.checked_s + RECHECK_S)
        ):
            return None
        if not track.is_visible:
            is_due = now_s >= track.last_s + MISSED_S and not track.has_come
            return track.home if is_due else None
        if now_s < track.stirred_s + STILL_S or track.is_shared:
            return None
        if track.region.area < WHOLE * track.largest:
            return track.region.grown((math.sqrt(track.largest) - track.region.size) / 2)
        return track.region if outline_ratio(motion.found, track.region) < OUTLINED else None

    def has_left_a_ghost(self, track: Track, ghosts: list[Ghost]) -> bool:
        for ghost in ghosts:
            if ghost.region.gap(track.origin) < max(ghost.region.size, track.origin.size):
                self._ghosts.append(ghost)
        # Its colour is only known once it is clear of its ghost, so they are judged each time.
        own = (g for g in self._ghosts if math.dist(g.colour, track.colour) < GHOST_COLOUR)
        area = sum(ghost.region.area for ghost in own)
        return area > GHOST_AREA * track.largest and track.is_confirmed and not track.has_entered


def is_piece_of(piece: Track, whole: Track) -> bool:
    """It was smaller, and kept to the place of one that did not come in from outside."""
    is_small = piece.largest < PIECE_AREA * whole.largest
    is_within = whole.swept.grown(math.sqrt(whole.largest) / 4).overlap(piece.swept) > 0.7
    has_stayed = piece.swept.area < PIECE_ROAMING * whole.largest
    return is_small and is_within and has_stayed and not whole.has_entered
