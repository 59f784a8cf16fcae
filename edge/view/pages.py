"""What the live view's page asks for."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec

from foveate.edge.control.budget import Budget
from foveate.edge.images import encode_image
from foveate.edge.records import Event
from foveate.edge.runtime.geometry import Box, Geometry, shrunk
from foveate.edge.view.server import Response, Routes

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

JSON, JPEG = "application/json", "image/jpeg"
ASSETS = {
    "/": ("page.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
RECENT_EVENTS, FRAME_SIDE, THUMBNAIL_SIDE = 8, 960, 160
_THUMBNAIL = Geometry((4, 3), base_side=1.0)
FRAME_WAIT_S, FRAME_POLL_S = 1.0, 0.02


def _asset(name: str, kind: str, *_: object) -> Response:
    return Response(files(__package__).joinpath(name).read_bytes(), kind)


class Pages:
    def __init__(
        self, loop: "Loop", visits: Mapping[str, int], lost: Callable[[], Mapping[str, int]]
    ) -> None:
        self._loop, self._visits, self._lost = loop, visits, lost
        self._events: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self._encoded: tuple[int, Response] | None = None  # viewers share it

    def remember(self, event: Event) -> None:
        small = msgspec.structs.replace(event, snapshot=None)
        if event.picture is not None and event.box:
            around = _THUMBNAIL.window(event.picture, Box(*event.box)).window(event.picture)
            small.picture = shrunk(around, THUMBNAIL_SIDE)
        self._events.appendleft(small)

    def metrics_routes(self) -> Routes:
        return {("GET", "/metrics"): self._metrics}

    def view_routes(self) -> Routes:
        return {
            **{("GET", path): partial(_asset, *asset) for path, asset in ASSETS.items()},
            **self.metrics_routes(),
            ("GET", "/state"): self._state,
            ("GET", "/frame"): self._frame,
            ("GET", "/snapshot"): self._snapshot,
            ("POST", "/budget"): self._set_budget,
        }

    def _metrics(self, *_: object) -> Response:
        from foveate.edge.outputs.metrics import CONTENT_TYPE, exposition

        content = exposition(self._loop.status(), dict(self._visits), self._lost())
        return Response(content, CONTENT_TYPE)

    def _state(self, *_: object) -> Response:
        state = {"status": self._loop.status(), "events": list(self._events)}
        return Response(msgspec.json.encode(state), JSON)

    def _frame(self, query: dict[str, str], _: bytes) -> Response:
        """The newest frame other than `seen`. Its result comes with it, so the two always match."""
        patience, seen = time.monotonic() + FRAME_WAIT_S, int(query.get("seen", -1))
        while not (latest := self._loop.camera.latest) or latest[0].frame == seen:
            if time.monotonic() > patience:
                return Response(b"", status=204)
            time.sleep(FRAME_POLL_S)
        result, image = latest[0], latest[1].image
        if not (encoded := self._encoded) or encoded[0] != result.frame:
            place = [*latest[1].origin, *image.shape[1::-1]]
            described = quote(msgspec.json.encode({"result": result, "place": place}))
            content = encode_image(shrunk(image, FRAME_SIDE), ".jpg", quality=80)
            encoded = result.frame, Response(content, JPEG, headers={"X-Frame": described})
            self._encoded = encoded
        return encoded[1]

    def _snapshot(self, query: dict[str, str], _: bytes) -> Response:
        for event in list(self._events):
            if event.id == query.get("id") and event.picture is not None:
                return Response(encode_image(event.picture, ".jpg"), JPEG)
        return Response(b"That event is no longer kept.", status=404)

    def _set_budget(self, _: object, body: bytes) -> Response:
        self._loop.change_budget(Budget.changes(msgspec.json.decode(body, type=dict[str, str])))
        return self._state()
