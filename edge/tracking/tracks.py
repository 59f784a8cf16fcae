"""One object's path through time."""

import math
from dataclasses import dataclass, field

from foveate.edge.tracking.blobs import Salience
from foveate.edge.tracking.regions import Region

TRAVELLED = 0.6  # of its size
COAST_S = 1.0  # for which an unseen track is expected to keep its speed
FLICKER_S = 0.5  # an absence that is too short to show
EDGE = 1.5  # pixels from the picture's border
SIMILAR_AREA = 4.0  # times
# A track is confirmed by being striking, or else by going somewhere or by lasting.
STRIKING_CONTRAST, STRIKING_PIXELS, RESTLESS_PIXELS = 2.5, 40, 160
FAINT_CONTRAST, FAINT_PIXELS, FAINT_LIKENESS, FAINT_S = 1.5, 20, 0.7, 0.6
JOURNEY_SIZES, JOURNEY_PIXELS = 1.5, 12


@dataclass(eq=False)
class Track:
    region: Region
    last_s: float  # when it was last seen
    seen_s: float  # for how long it has been seen by itself
    bounds: Region  # of the picture, when it was last seen
    parent: "Track | None" = None  # that it has been beside from birth, and may be a piece of
    velocity: tuple[float, float] = (0.0, 0.0)  # pixels a second
    hits: int = 1
    is_confirmed: bool = False
    is_striking: bool = False
    has_travelled: bool = False
    is_visible: bool = True
    shared_s: float = 0.0  # for how long its blob has held another object too
    merged_into: "Track | None" = None
    origin: Region = field(init=False)
    has_entered: bool = field(init=False)  # it came in over the picture's border
    moved_s: float = field(init=False)  # when it last took a new place
    _anchor: Region = field(init=False)

    def __post_init__(self) -> None:
        self.origin = self._anchor = self.region
        self.moved_s, self.has_entered = self.last_s, self.is_cut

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
        return self.has_travelled and any(map(min, self._borders(), outwards))

    def _borders(self) -> tuple[bool, ...]:
        region, inner = self.region, self.bounds.grown(-EDGE)
        return (
            region.x0 < inner.x0,
            region.y0 < inner.y0,
            region.x1 > inner.x1,
            region.y1 > inner.y1,
        )

    def is_present(self, now_s: float) -> bool:
        return self.is_visible or (now_s - self.last_s < FLICKER_S and not self.is_leaving)

    def is_like(self, region: Region) -> bool:
        return 1 / SIMILAR_AREA < region.area / self.region.area < SIMILAR_AREA

    def expected(self, now_s: float) -> Region:
        seconds = min(now_s - self.last_s, COAST_S) if self.has_travelled or self.is_visible else 0
        return self.region.shifted(self.velocity[0] * seconds, self.velocity[1] * seconds)

    def move(self, region: Region, now_s: float, seconds: float) -> None:
        elapsed = max(now_s - self.last_s, 1e-3)
        step = (b - a for a, b in zip(self.region.centre, region.centre, strict=True))
        # A box that suddenly grows or shrinks moves its centre, though the object may not have.
        likeness = min(region.area, self.region.area) / max(region.area, self.region.area)
        share = 1.0 if self.hits == 1 else 0.5 * likeness**2
        x, y = (v + share * (d / elapsed - v) for v, d in zip(self.velocity, step, strict=True))
        self.velocity, self.region, self.last_s = (x, y), region, now_s
        self.hits, self.seen_s, self.shared_s = self.hits + 1, self.seen_s + seconds, 0.0
        distance = math.hypot(*self.origin.travel(region))
        self.has_travelled |= distance > TRAVELLED * max(region.size, self.origin.size)
        if region.iou(self._anchor) < 0.6:
            self._anchor, self.moved_s = region, now_s

    def judge(self, salience: Salience) -> None:
        pixels, contrast, likeness, is_calm = salience
        journey = max(JOURNEY_SIZES * self.region.size, JOURNEY_PIXELS)
        goes_somewhere = math.hypot(*self.origin.travel(self.region)) > journey
        enough = STRIKING_PIXELS if is_calm or goes_somewhere else RESTLESS_PIXELS
        self.is_striking = contrast >= STRIKING_CONTRAST and pixels >= enough
        lasts = is_calm and pixels >= FAINT_PIXELS and self.seen_s >= FAINT_S
        is_faint = contrast >= FAINT_CONTRAST and likeness < FAINT_LIKENESS
        self.is_confirmed |= self.is_striking or (is_faint and (goes_somewhere or lasts))

    def coast(self, blob: Region, now_s: float, seconds: float) -> None:
        """Keeps its size and speed, somewhere inside a blob that it shares."""
        self.region, self.last_s = self.expected(now_s).moved_into(blob), now_s
        self.shared_s += seconds

    def keeps_pace_with(self, other: "Track") -> bool:
        fastest = max(math.hypot(*track.velocity) for track in (self, other))
        return math.dist(self.velocity, other.velocity) < max(fastest, self.region.size) / 2

    def whole(self) -> "Track | None":
        """The track that this one turned out to be a piece of."""
        return self.merged_into and (self.merged_into.whole() or self.merged_into)
