"""What the live view's page asks for."""

import contextlib
from collections.abc import Callable
from datetime import timedelta, timezone, tzinfo
from typing import TYPE_CHECKING
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec

from foveate.edge.control.advice import out_of_reach
from foveate.edge.control.budget import Budget
from foveate.edge.control.channel import Changes
from foveate.edge.errors import FoveateError
from foveate.edge.history import queries
from foveate.edge.history.queries import Query
from foveate.edge.history.store import History
from foveate.edge.images import encode_image
from foveate.edge.lazy_images import preview_of
from foveate.edge.masks import Mask
from foveate.edge.runtime.geometry import shrunk
from foveate.edge.view.server import JPEG, Response, Routes, as_json

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

LISTED_VISITS, LISTED_OUTAGES = 48, 20
SMALL_FRAME, LARGE_FRAME = 640, 960  # the longer side: among several cameras, and alone
Fields = dict[str, str]


class _Drawing(msgspec.Struct):
    camera: str
    masks: list[Mask]


def _zone(fields: Fields) -> tzinfo:
    """The browser's, so that a day on the page is the viewer's own."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        return ZoneInfo(fields["zone"])
    return timezone(timedelta(minutes=int(fields.get("minutes_east", 0))))


class Pages:
    def __init__(self, loop: "Loop", history: History, metrics: Callable[[], bytes]) -> None:
        self._loop, self._history, self._exposition = loop, history, metrics
        self._encoded: dict[str, tuple[int, Response]] = {}  # viewers share each camera's

    def metrics_routes(self) -> Routes:
        return {("GET", "/metrics"): self._metrics}

    def view_routes(self) -> Routes:
        return {
            **self.metrics_routes(),
            ("GET", "/state"): self._state,
            ("GET", "/frame"): self._frame,
            ("GET", "/history"): self._visits,
            ("GET", "/picture"): self._picture,
            ("POST", "/budget"): self._set_budget,
            ("POST", "/masks"): self._set_masks,
        }

    def _metrics(self, *_: object) -> Response:
        from foveate.edge.outputs.metrics import CONTENT_TYPE

        return Response(self._exposition(), CONTENT_TYPE)

    def _state(self, *_: object) -> Response:
        loop, status = self._loop, self._loop.status()
        state = {
            "status": status,
            "advice": out_of_reach(status),
            "masks": [camera.masks for camera in loop.cameras],
            "keeps_masks": loop.masks_file is not None,
            "history": self._history.version,
        }
        return as_json(state)

    def _frame(self, fields: Fields, _: bytes) -> Response:
        """The newest frame, unless it is `seen`. Its result comes with it, so the two match."""
        camera = self._loop.camera(fields.get("camera", self._loop.cameras[0].name))
        if not (latest := camera.latest) or latest[0].frame == int(fields.get("seen", -1)):
            return Response(b"", status=204)
        result, frame = latest
        if not (encoded := self._encoded.get(camera.name)) or encoded[0] != result.frame:
            place = [*frame.origin, *frame.image.shape[1::-1]]
            described = msgspec.json.encode(
                {"result": result, "place": place, "masks": frame.masks}
            )
            side = LARGE_FRAME if len(self._loop.cameras) == 1 else SMALL_FRAME
            content = encode_image(shrunk(preview_of(frame.image), side), ".jpg", quality=80)
            encoded = result.frame, Response(content, JPEG, headers={"X-Frame": quote(described)})
            self._encoded[camera.name] = encoded
        return encoded[1]

    def _visits(self, fields: Fields, _: bytes) -> Response:
        """A page of the chosen visits. Each list of counts leaves out its own choice."""
        cameras, labels = (tuple(filter(None, [fields.get(key)])) for key in ("camera", "label"))
        since, until = (float(fields[key]) if key in fields else None for key in ("since", "until"))
        offset, replace = int(fields.get("offset", 0)), msgspec.structs.replace
        chosen = Query(cameras, labels, since, until, limit=LISTED_VISITS, offset=offset)
        outages = replace(chosen, labels=(), limit=LISTED_OUTAGES, offset=0, outages=True)
        with self._history.opened() as database:
            found = {
                "label": queries.slots(database, replace(chosen, labels=()), ["label"]),
                "camera": queries.slots(database, replace(chosen, cameras=()), ["camera"]),
                "day": queries.slots(database, replace(chosen, since=None, until=None), ["day"]),
            }
            visits, dropouts = queries.newest(database, chosen), queries.newest(database, outages)
        zone = _zone(fields)
        listing = {
            "counts": {by: queries.counted(slots, [by], zone) for by, slots in found.items()},
            "visits": [(number, msgspec.Raw(json)) for *_, number, json in visits],
            "outages": [msgspec.Raw(json) for *_, json in dropouts],
            "page": LISTED_VISITS,
        }
        return as_json(listing)

    def _picture(self, fields: Fields, _: bytes) -> Response:
        with self._history.opened() as database:
            content = queries.picture(database, int(fields.get("number", 0)), "small" in fields)
        if content is None:
            return Response(b"That picture is no longer kept.", status=404)
        return Response(content, JPEG)

    def _set_budget(self, _: object, body: bytes) -> Response:
        changes: Changes = {}
        for name, text in msgspec.json.decode(body, type=Fields).items():
            try:
                changes |= Budget.changes({name: text})
            except FoveateError as error:
                return as_json({"field": name, "error": str(error)}, 400)
        self._loop.change_budget(changes)
        return self._state()

    def _set_masks(self, _: object, body: bytes) -> Response:
        drawing = msgspec.json.decode(body, type=_Drawing)
        self._loop.draw_masks(self._loop.camera(drawing.camera), drawing.masks)
        return self._state()
