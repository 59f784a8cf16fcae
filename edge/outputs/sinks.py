"""What the groups of outputs share: their queues, and the news that they subscribe to."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import Any, Literal, Protocol, TypeVar

from foveate.edge.outputs.outbox import Outbox

# A `frame` is its result and its frame. A `state` is the result with which that changed.
Kind = Literal["frame", "state", "arrival", "event"]
Shared = TypeVar("Shared")
QUEUED_LINES, QUEUED_PICTURES = 1000, 4


class Counted(Protocol):
    name: str
    lost: int
    has_failed: bool


class Sinks:
    def __init__(self, stack: ExitStack, is_lossless: bool) -> None:
        """`stack` closes the outputs, the last first. `is_lossless` ones hold up the loop."""
        self.stack, self.is_lossless = stack, is_lossless
        self.counted: list[Counted] = []
        self._subscribers = defaultdict[tuple[Kind, str], list[Callable[..., object]]](list)
        self._shared: dict[Hashable, Any] = {}

    def on(self, kind: Kind, camera: str, receive: Callable[..., object]) -> None:
        self._subscribers[kind, camera].append(receive)

    def tell(self, kind: Kind, camera: str | None, *news: object) -> None:
        for receive in self._subscribers.get((kind, camera or ""), ()):
            receive(*news)

    def shared(self, key: Hashable, make: Callable[[], Shared]) -> Shared:
        """Cameras that name the same file or receiver get the same output."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def outbox(
        self,
        name: str,
        deliver: Callable[[Any], object],
        length: int,
        close: Callable[[], object] = lambda: None,
        fresh_s: float = 0,
    ) -> Outbox:
        outbox = Outbox(name, deliver, length, self.is_lossless and not fresh_s, fresh_s)
        self.stack.callback(outbox.close, close)
        self.counted.append(outbox)
        return outbox
