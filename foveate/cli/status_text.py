"""A loop's status in words."""

from foveate.edge.control.advice import advice
from foveate.edge.records import CameraStatus, Status, described


def _ruling(status: Status) -> str:
    return f"{status.ruling} rules" if status.ruling else "no budget binds"


def _seen_by(camera: CameraStatus) -> str:
    if camera.connection != "up":
        return camera.connection + (f": {camera.fault}" if camera.fault else "")
    return described(camera.state, camera.label, camera.confidence)


def _seeing(status: Status) -> str:
    if cameras := status.named_cameras():
        return ", ".join(
            f"{one.name}: {one.state if one.connection == 'up' else one.connection}"
            for one in cameras
        )
    if status.camera != "up":
        return f"camera {status.camera}" + (f": {status.camera_fault}" * bool(status.camera_fault))
    return described(status.state, status.label, status.confidence)


def one_line(status: Status) -> str:
    return (
        f"{_seeing(status)} | {status.fps:.1f} fps | "
        f"{status.latency_ms:.1f} ms | {status.power_w:.1f} W {status.power_source} | "
        f"tau {status.tau:.2f} | {status.fixations:.2f} fixations | {_ruling(status)}"
    )


def _frames(counted: Status | CameraStatus) -> str:
    return f"{counted.frames} at {counted.fps:.1f} fps, {counted.dropped} dropped"


def _lines(fields: dict[str, str | None]) -> list[str]:
    return [f"{name:10}{text}" for name, text in fields.items() if text]


def _of_camera(camera: CameraStatus, status: Status) -> list[str]:
    fields = {
        "camera": camera.name,
        "source": camera.source,
        "model": camera.model if camera.model != status.model else None,
        "seeing": _seen_by(camera),
        "frames": _frames(camera),
        "looking": f"tau {camera.tau:.2f}, {camera.observations} observations so far",
    }
    return ["", *_lines(fields)]


def _origins(status: Status) -> dict[str, str]:
    if status.max_temp_c and not status.budget.max_temp_c:
        return status.origins | {"max-temp": "the board's default"}
    return status.origins


def in_full(status: Status) -> list[str]:
    heat = "unknown" if status.temperature_c is None else f"{status.temperature_c:.1f} C"
    cameras = status.named_cameras()
    fields = {
        "model": status.model,
        "backend": f"{status.backend}: " + ", ".join(map(" ".join, status.precisions.items())),
        "source": None if cameras else status.source,
        "view": status.view and f"{status.view} (`foveate view` gives the link, with its token)",
        "board": status.board + (f", nvpmodel {status.power_mode}" if status.power_mode else ""),
        "budget": f"{status.budget} ({_ruling(status)})",
        "set by": "; ".join(f"{name}: {origin}" for name, origin in _origins(status).items()),
        "seeing": None if cameras else _seeing(status),
        "frames": _frames(status),
        "latency": f"{status.latency_ms:.1f} ms, with {status.reused:.0%} of answers reused",
        "looking": f"tau {status.tau:.2f}, {status.fixations:.2f} fixations, cap {status.cap}",
        "power": f"{status.power_w:.2f} W {status.power_source}"
        + (", because the sensor has failed" if status.sensor_failed else ""),
        "heat": heat + (f", limit {status.max_temp_c:g} C" if status.max_temp_c else ""),
        "throttled": ", ".join(status.throttled),
        "history": status.history,
    }
    each = [line for camera in cameras for line in _of_camera(camera, status)]
    return _lines(fields) + each + advice(status)
