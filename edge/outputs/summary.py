"""Changes and events as lines for people."""

from foveate.edge.progress import printable
from foveate.edge.records import Event, FrameResult, described


def _line(text: str) -> bytes:
    return printable(text).encode() + b"\n"


def of_state(result: FrameResult) -> bytes:
    said = described(result.state, result.label, result.confidence)
    return _line(f"frame {result.frame}: {said}")


def of_event(event: Event) -> bytes:
    if event.event != "visit":
        return _line(event.event + (f": {event.reason}" if event.reason else ""))
    saved = f", {event.snapshot}" if event.snapshot else ""
    return _line(f"visit: {event.label} {event.confidence:.0%} for {event.duration_s:.1f} s{saved}")
