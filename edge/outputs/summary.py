"""Changes and events as lines for people."""

from foveate.edge.progress import printable
from foveate.edge.records import Event, FrameResult, described


def _line(text: str, camera: str | None) -> bytes:
    return printable(f"{camera}: {text}" if camera else text).encode() + b"\n"


def of_state(result: FrameResult, camera: str | None) -> bytes:
    said = described(result.state, result.label, result.confidence)
    return _line(f"frame {result.frame}: {said}", camera)


def of_event(event: Event, camera: str | None) -> bytes:
    if event.event != "visit":
        return _line(event.event + (f": {event.reason}" if event.reason else ""), camera)
    visit = f"visit: {event.label} {event.confidence:.0%} for {event.duration_s:.1f} s"
    return _line(visit + (f", {event.snapshot}" if event.snapshot else ""), camera)
