"""Which photos were taken together."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import numpy as np

from foveate.edge.runtime.geometry import resize
from foveate.models.grouping import BURST_GAP_S, THUMBNAIL, components, textures

LONGEST = 60  # frames; a longer run is cut into equal parts
# Correlations of fine texture: where capture times agree, and where there are none.
ALIKE_IN_TIME, ALIKE = 0.2, 0.5
SAME_LIGHT = 0.1  # within this of both frames' best matches. One site has many bursts


def find_bursts(views: Sequence[np.ndarray], times: Sequence[datetime | None]) -> list[list[int]]:
    """The indices of each burst's frames, in the order given."""
    rows = textures([resize(view, THUMBNAIL, THUMBNAIL) for view in views])
    seconds = np.array(
        [(time - datetime.min).total_seconds() if time else np.nan for time in times]
    )
    untimed, likeness = np.isnan(seconds), rows @ rows.T
    np.fill_diagonal(likeness, 0)
    best, links = likeness.max(1, where=untimed, initial=0), list[tuple[int, int]]()
    for index, alike in enumerate(likeness):
        if untimed[index]:
            is_near = (alike >= np.maximum(best, best[index]) - SAME_LIGHT) | (alike == best[index])
            is_linked = untimed & is_near & (alike > ALIKE)
        else:
            is_linked = (np.abs(seconds - seconds[index]) <= BURST_GAP_S) & (alike > ALIKE_IN_TIME)
        others = np.flatnonzero(is_linked)
        # Its neighbours on both sides join a whole run, and its best match joins it to that.
        chosen = [*others[others < index][-2:], *others[others > index][:2]]
        chosen += [others[alike[others].argmax()]] if len(others) else []
        links += [(index, int(other)) for other in chosen]
    members = defaultdict(list)
    for index, burst in enumerate(components(len(views), links)):
        members[burst].append(index)
    parts = (np.array_split(run, -(-len(run) // LONGEST)) for run in members.values())
    return [part.tolist() for run in parts for part in run]
