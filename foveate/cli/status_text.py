"""A loop's status in words."""

from foveate.edge.control.budget import LIMITS
from foveate.edge.records import Status, described


def _ruling(status: Status) -> str:
    return f"{status.ruling} rules" if status.ruling else "no budget binds"


def _seeing(status: Status) -> str:
    if status.camera != "up":
        return f"camera {status.camera}" + (f": {status.camera_fault}" * bool(status.camera_fault))
    return described(status.state, status.label, status.confidence)


def one_line(status: Status) -> str:
    return (
        f"{_seeing(status)} | {status.fps:.1f} fps | "
        f"{status.latency_ms:.1f} ms | {status.power_w:.1f} W {status.power_source} | "
        f"tau {status.tau:.2f} | {status.fixations:.2f} fixations | {_ruling(status)}"
    )


def impossible(status: Status) -> dict[str, str]:
    return {
        name: f"The {name} budget is impossible here: the nearest possible is {nearest:.1f} "
        f"{LIMITS[name][2]}. The loop runs as close to it as it can."
        for name, nearest in status.impossible.items()
    }


def advice(status: Status) -> list[str]:
    lines = list(impossible(status).values())
    if mode := status.suggested_power_mode:
        lines.append(f"The nvpmodel mode {mode} fits this budget. foveate does not switch modes.")
    return lines


def _origins(status: Status) -> dict[str, str]:
    if status.max_temp_c and not status.budget.max_temp_c:
        return status.origins | {"max-temp": "the board's default"}
    return status.origins


def in_full(status: Status) -> list[str]:
    heat = "unknown" if status.temperature_c is None else f"{status.temperature_c:.1f} C"
    fields = {
        "model": status.model,
        "backend": f"{status.backend}: " + ", ".join(map(" ".join, status.precisions.items())),
        "source": status.source,
        "view": status.view and f"{status.view} (`foveate view` gives the link, with its token)",
        "board": status.board + (f", nvpmodel {status.power_mode}" if status.power_mode else ""),
        "budget": f"{status.budget} ({_ruling(status)})",
        "set by": "; ".join(f"{name}: {origin}" for name, origin in _origins(status).items()),
        "seeing": _seeing(status),
        "frames": f"{status.frames} at {status.fps:.1f} fps, {status.dropped} dropped",
        "latency": f"{status.latency_ms:.1f} ms, with {status.reused:.0%} of answers reused",
        "looking": f"tau {status.tau:.2f}, {status.fixations:.2f} fixations, cap {status.cap}",
        "power": f"{status.power_w:.2f} W {status.power_source}"
        + (", because the sensor has failed" if status.sensor_failed else ""),
        "heat": heat + (f", limit {status.max_temp_c:g} C" if status.max_temp_c else ""),
        "throttled": ", ".join(status.throttled),
    }
    return [f"{name:10}{text}" for name, text in fields.items() if text] + advice(status)
