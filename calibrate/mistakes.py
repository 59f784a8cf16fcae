"""A page of the pictures that a model named wrongly, with their labels and its fixations."""

import base64
import itertools
from collections import defaultdict
from html import escape
from pathlib import Path

import cv2

from foveate.edge.files import write_bytes
from foveate.edge.images import Image, Photo, encode_image
from foveate.edge.outputs.drawing import COLOURS
from foveate.edge.parallel import in_parallel
from foveate.edge.progress import printable
from foveate.edge.runtime.geometry import Geometry, shrunk
from foveate.models import curves
from foveate.models.curves import Trace
from foveate.models.folders import Sample

MOST_SHOWN, SIDE = 120, 560
STYLE = """
body { font: 16px/1.4 system-ui, sans-serif; margin: 1.5rem; color: #1c1c1c }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1.2rem }
figure { margin: 0; overflow-wrap: anywhere }
img { width: 100%; aspect-ratio: 4 / 3; object-fit: contain; background: #181818 }
small { display: block; color: #555 }
"""


def _with_fixations(frame: Image, boxes: list[list[float]]) -> str:
    picture = shrunk(frame, SIDE)
    height, width = picture.shape[:2]
    for (x0, y0, x1, y1), colour in zip(boxes, itertools.cycle(COLOURS)):
        corners = (
            (round(x * (width - 1)), round(y * (height - 1))) for x, y in ((x0, y0), (x1, y1))
        )
        cv2.rectangle(picture, next(corners), next(corners), colour, 2)
    return base64.b64encode(encode_image(picture, ".jpg", 80)).decode()


def write_page(
    path: Path,
    trace: Trace,
    tau: float,
    samples: list[Sample],
    labels: list[str],
    geometry: Geometry,
) -> None:
    """Each kind of mistake gets its turn, the surest first: those are often wrong labels."""
    exits, answers = trace.exits(tau), trace.answers_at(tau)
    confidence, wrong = curves.at(trace.confidence, exits), (answers != trace.truth).nonzero()[0]
    kinds = defaultdict(list)
    for row in sorted(wrong, key=lambda row: -confidence[row]):
        kinds[trace.truth[row], answers[row]].append(row)
    in_turn = (row for rows in itertools.zip_longest(*kinds.values()) for row in rows)
    shown = list(itertools.islice((row for row in in_turn if row is not None), MOST_SHOWN))

    def figure(row: int) -> str:
        file = Photo(samples[row].path)
        photo = file.decode(file.shrink_to(SIDE / 2))
        boxes = trace.boxes[row, : exits[row]].tolist()
        picture = _with_fixations(geometry.region(photo).window(photo), boxes)
        texts = labels[trace.truth[row]], labels[answers[row]], str(samples[row].path)
        truth, answer, name = (escape(printable(text)) for text in texts)
        return (
            f'<figure><img alt="{truth}" src="data:image/jpeg;base64,{picture}"><figcaption>'
            f"Labelled <b>{truth}</b>, but named <b>{answer}</b> ({confidence[row]:.0%})"
            f"<small>{name}</small></figcaption></figure>"
        )

    page = (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Mistakes</title>'
        f'<meta name="viewport" content="width=device-width"><style>{STYLE}</style>'
        f"<h1>Mistakes: {len(wrong)} of {len(answers)} pictures</h1>"
        f"<p>{len(shown)} are shown, the surest first. Squares mark where the model looked. "
        "If a label is wrong, correct it and train again. If the squares miss the subject, boxes "
        f"will help.</p><main>{''.join(in_parallel(figure, shown))}</main></html>"
    )
    write_bytes(path, page.encode())
