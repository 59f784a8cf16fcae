"""What the review page asks for."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from foveate.edge import view
from foveate.edge.errors import FoveateError
from foveate.edge.images import encode_image
from foveate.edge.view.server import JPEG, Response, Routes, as_json, assets_of
from foveate.models.review.corrections import Corrections
from foveate.models.review.items import Item, tile
from foveate.models.review.ranking import Group, Ranking

TILE_SIDE, LARGE_SIDE = 480, 1920
SUGGESTIONS = 9
SHARED_ASSETS = "/page.css", "/common.js"
Fields = dict[str, str]


class Answer(msgspec.Struct):
    keys: list[str]
    label: str | None = None  # None to skip them


class Review:
    def __init__(
        self,
        items: Sequence[Item],
        corrections: Corrections,
        next_command: str = "",
        on_saved: Callable[[list[Path]], object] = lambda _: None,
    ) -> None:
        self._items, self._corrections, self._on_saved = items, corrections, on_saved
        self._indices = {item.key: index for index, item in enumerate(items)}
        self._ranking, self._lock = Ranking(items, corrections.answers), threading.Lock()
        self._next_command = next_command

    def assets(self) -> dict[str, Response]:
        shared = assets_of(view.__name__)
        return {**{name: shared[name] for name in SHARED_ASSETS}, **assets_of(__package__)}

    def routes(self) -> Routes:
        return {
            ("GET", "/group"): self._group,
            ("GET", "/picture"): self._picture,
            ("POST", "/answer"): self._answer,
            ("POST", "/undo"): self._undo,
        }

    def _chosen(self, keys: Sequence[str]) -> Group:
        if not keys or not self._indices.keys() >= set(keys):
            raise FoveateError("These pictures are not under review. Reload the page.")
        return [self._indices[key] for key in keys]

    def _state(self, group: Group | None = None) -> Response:
        corrections, following = self._corrections, self._ranking.next_group()
        group = group or following
        ranked = [*self._ranking.suggestions(group), *corrections.classes] if group else []
        named = [label for label in dict.fromkeys(ranked) if label != corrections.empty]
        shown = [self._items[index] for index in group]
        state = {
            "pictures": [
                {
                    "key": i.key,
                    "name": i.path.name.encode(errors="replace").decode(),
                    "time": i.time,
                }
                for i in shown
            ],
            "label": shown and Counter(item.label for item in shown).most_common(1)[0][0],
            "confidence": sum(item.confidence for item in shown) / max(len(shown), 1),
            "suggestions": named[:SUGGESTIONS],
            "empty": corrections.empty,
            "classes": corrections.classes,
            "counts": Counter(corrections.answers.values()).most_common(),
            "left": sum(item.key not in corrections.answers for item in self._items),
            "total": len(self._items),
            "can_undo": corrections.can_undo,
            "next_command": self._next_command,
        }
        return as_json(state)

    def _group(self, *_: object) -> Response:
        with self._lock:
            return self._state()

    def _answer(self, _: Fields, body: bytes) -> Response:
        answer = msgspec.json.decode(body, type=Answer)
        group = self._chosen(answer.keys)
        with self._lock:
            if answer.label is None:
                self._ranking.skip(group)
            elif not self._corrections.answers.keys().isdisjoint(answer.keys):
                raise FoveateError("These were answered on another page. Reload this one.")
            else:
                self._on_saved(
                    self._corrections.save([self._items[n] for n in group], answer.label)
                )
            return self._state()

    def _undo(self, *_: object) -> Response:
        with self._lock:
            return self._state(self._chosen(self._corrections.undo()))

    def _picture(self, fields: Fields, _: bytes) -> Response:
        (index,) = self._chosen([fields.get("key", "")])
        side = LARGE_SIDE if "large" in fields else TILE_SIDE
        picture = tile(self._items[index], side, "close" in fields)
        return Response(encode_image(picture, ".jpg", 88), JPEG)
