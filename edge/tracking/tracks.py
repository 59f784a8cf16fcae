"""One object's path through time."""

import math
from dataclasses import dataclass, field

from foveate.edge.tracking.blobs import Blob, Salience
from foveate.edge.tracking.regions import Region

TRAVELLED_SIZES, TRAVELLED_PIXELS = 0.7, 12
SEARCH_MARGIN = 0.2  # of a track's size, around where it is expected
COAST_S = 1.0  # for which an unseen track is expected to keep its speed
ENTERING_S = 1.0  # that an object may take to come into view
FLICKER_S = 0.5  # an absence that is too short to show
EDGE = 1.5  # pixels from the picture's border
STEADY = 0.5  # intersection over union
OTHER_COLOUR, OTHER_AREA = 90, 8  # levels, and times
WHOLE = 0.4  # of its largest area
REMNANT = 0.15  # of a track's area of late
LARGEST_HOME, EVERYWHERE = 0.5, 0.85  # of the picture: for a resident that travels, and for any
SIMILAR_AREA = 4.0  # times
# A track is confirmed by being striking, or else by going somewhere or by lasting.
FADED_CONTRAST = 1.8
STRIKING_CONTRAST, STRIKING_PIXELS, RESTLESS_PIXELS = 2.5, 40, 160
FAINT_CONTRAST, FAINT_PIXELS, FAINT_LIKENESS, FAINT_S = 1.5, 20, 0.7, 0.6


@dataclass(eq=False)
class Track:
    region: Region
    last_s: float  # when it was last seen
    seen_s: float  # for how long it has been seen by itself
    bounds: Region  # of the picture, when it was last seen
    colour: tuple[float, ...]  # of its blob, when that was last its own
    parent: "Track | None" = None  # that it has been beside from birth, and may be a piece of
    velocity: tuple[float, float] = (0.0, 0.0)  # pixels a second
    largest: float = 0.0  # of its areas
    hits: int = 1
    is_confirmed: bool = False
    is_striking: bool = False
    is_in_calm: bool = True  # nothing usually moves where it was confirmed
    has_travelled: bool = False
    is_steady: bool = False  # its blob was as expected, unlike one of leaves or rain
    is_visible: bool = True
    is_resident: bool = False  # it is part of the background, so it makes a blob only as it moves
    shared_s: float = 0.0  # for how long its blob has held another object too
    merged_into: "Track | None" = None
    origin: Region = field(init=False)
    home: Region | None = field(init=False)  # all that it has covered, while it stays in one place
    born_s: float = field(init=False)
    was_born_cut: bool = field(init=False)
    has_entered: bool = False  # it came in over the picture's border
    moved_s: float = field(init=False)  # when it last took a new place
    stirred_s: float = field(init=False)  # when its pixels last changed
    swept: Region = field(init=False)  # all that it has ever covered
    _anchor: Region = field(init=False)
    _full_area: float = field(default=0.0, init=False)
    _travel: tuple[float, float] = field(default=(0.0, 0.0), init=False)

    def __post_init__(self) -> None:
        self.origin = self.swept = self.home = self._anchor = self.region
        self.born_s = self.moved_s = self.stirred_s = self.last_s
        self.was_born_cut = self.is_cut

    @property
    def is_shared(self) -> bool:
        return self.shared_s > 0

    @property
    def is_cut(self) -> bool:
        return any(self._borders())

    @property
    def is_leaving(self) -> bool:
        (x, y), least = self.velocity, self.region.size / 4
        outwards = -x > least, -y > least, x > least, y > least
        return self.has_come and any(map(min, self._borders(), outwards))

    @property
    def has_come(self) -> bool:
        """From somewhere else, unlike what began to move where it was."""
        return self.home is None or self.has_entered

    def _borders(self) -> tuple[bool, ...]:
        region, inner = self.region, self.bounds.grown(-EDGE)
        return (
            region.x0 < inner.x0,
            region.y0 < inner.y0,
            region.x1 > inner.x1,
            region.y1 > inner.y1,
        )

    def is_present(self, now_s: float) -> bool:
        if self.is_visible or self.is_resident:
            return True
        return now_s - self.last_s < FLICKER_S and not self.is_leaving

    def is_too_faint(self, blob: Blob) -> bool:
        """A shadow or a shaken edge must not widen a striking object, or outlive it."""
        return self.is_striking and blob.contrast < FADED_CONTRAST and not self.is_resident

    def is_remnant(self, region: Region) -> bool:
        """It is too small to be all that is left of this track, unless it moves."""
        return region.area < REMNANT * self._full_area

    def unlikeness(self, blob: Blob) -> float:
        """In colour and size. Under 1, it may well be the same object."""
        growth = abs(math.log(blob.region.area / self.region.area))
        return math.dist(self.colour, blob.colour) / OTHER_COLOUR + growth / math.log(OTHER_AREA)

    def is_like(self, region: Region) -> bool:
        return 1 / SIMILAR_AREA < region.area / self.region.area < SIMILAR_AREA

    def expected(self, now_s: float) -> Region:
        if self.home and not self.has_come and not self.is_visible:
            return self.home
        seconds = min(now_s - self.last_s, COAST_S)
        return self.region.shifted(self.velocity[0] * seconds, self.velocity[1] * seconds)

    def reach(self, now_s: float) -> Region:
        """Where a blob may be it."""
        expected = self.expected(now_s)
        if self.is_resident and self.home:
            return self.home.grown(self.home.size / 2)
        if self.has_come and not self.is_visible:
            # It seemed to slow down as it went behind something, so it may be further on.
            further = expected.shifted(*(speed * (now_s - self.last_s) for speed in self.velocity))
            expected = Region.around([expected, further])
        return expected.grown(SEARCH_MARGIN * self.region.size)

    def move(self, region: Region, now_s: float, seconds: float) -> None:
        elapsed = max(now_s - self.last_s, 1e-3)
        self.is_steady = max(region.iou(self.region), region.iou(self.expected(now_s))) > STEADY
        step = [b - a for a, b in zip(self.region.centre, region.centre, strict=True)]
        # A box that suddenly grows or shrinks moves its centre, though the object may not have.
        likeness = min(region.area, self.region.area) / max(region.area, self.region.area)
        share = 1.0 if self.hits == 1 else 0.5 * likeness**2
        x, y = (v + share * (d / elapsed - v) for v, d in zip(self.velocity, step, strict=True))
        self.largest = max(self.largest, region.area)
        # The pieces of one who only shifts about come and go, which is not travelling.
        if likeness > 0.5 and region.area > WHOLE * self.largest:
            self._travel = self._travel[0] + step[0], self._travel[1] + step[1]
        self.swept = Region.around([self.swept, region])
        self.velocity, self.region, self.last_s = (x, y), region, now_s
        self.hits, self.seen_s, self.shared_s = self.hits + 1, self.seen_s + seconds, 0.0
        self._full_area = max(region.area, self._full_area * 0.5**seconds)
        enough = max(TRAVELLED_SIZES * math.sqrt(self.largest), TRAVELLED_PIXELS)
        if self.was_born_cut and self.seen_s <= ENTERING_S:
            progress = math.dist(self.origin.centre, region.centre)
            is_moving = math.hypot(x, y) > region.size / 2 and progress > max(region.size / 4, 3)
            self.has_entered |= is_moving and self.hits > 2
        travel = self.origin.travel(region) if self.has_entered else self._travel
        self.has_travelled |= math.hypot(*travel) > enough
        self.has_travelled |= bool(self.home and self.home.area > EVERYWHERE * self.bounds.area)
        if self.home and not self.has_travelled:
            self.home = Region.around([self.home, region])
        elif self.home and not (self.is_resident and self._is_at(self.home)):
            self.home, self.is_resident = None, False
        if region.iou(self._anchor) < 0.6:
            self._anchor, self.moved_s = region, now_s

    def _is_at(self, home: Region) -> bool:
        """Nothing could leave a home as large as a shake may make it, and all would be this one."""
        return self.region.overlap(home) > 0.3 and home.area < LARGEST_HOME * self.bounds.area

    def judge(self, salience: Salience) -> None:
        pixels, contrast, likeness, is_calm = salience
        enough = STRIKING_PIXELS if is_calm or self.has_travelled else RESTLESS_PIXELS
        self.is_striking = contrast >= STRIKING_CONTRAST and pixels >= enough
        lasts = is_calm and pixels >= FAINT_PIXELS and self.seen_s >= FAINT_S
        is_faint = contrast >= FAINT_CONTRAST and likeness < FAINT_LIKENESS and self.is_steady
        self.is_striking &= self.is_steady or pixels >= RESTLESS_PIXELS
        self.is_in_calm = is_calm
        self.is_confirmed |= self.is_striking or (
            is_faint
            and (self.has_travelled or lasts or (self.has_entered and pixels >= RESTLESS_PIXELS))
        )

    def coast(self, blob: Region, now_s: float, seconds: float) -> None:
        """Keeps its size and speed, somewhere inside a blob that it shares."""
        expected = self.expected(now_s) if self.has_come else self.region
        # One that is hidden by something much larger must not be carried off by it.
        self.region = expected if 3 * expected.area < blob.area else expected.moved_into(blob)
        self.last_s = now_s
        self.shared_s += seconds

    def merge(self, piece: "Track") -> None:
        piece.merged_into = self
        if self.home and piece.home:
            self.home = Region.around([self.home, piece.home])

    def keeps_pace_with(self, other: "Track") -> bool:
        fastest = max(math.hypot(*track.velocity) for track in (self, other))
        return math.dist(self.velocity, other.velocity) < max(fastest, self.region.size) / 2

    def whole(self) -> "Track | None":
        """The track that this one turned out to be a piece of."""
        return self.merged_into and (self.merged_into.whole() or self.merged_into)
