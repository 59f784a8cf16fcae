"""Prometheus metrics. They are worked out when asked for, and cost the loop nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge

from foveate.edge.records import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
EACH_CAMERAS = (
    (Gauge, "camera_up", "1 while frames arrive", lambda one: one.connection == "up"),
    (Gauge, "frames_per_second", "Frames recognized", lambda one: one.fps),
    (Gauge, "latency_seconds", "Mean, from decoded frame to result", lambda o: o.latency_ms / 1000),
    (Gauge, "tau", "The stop score in force", lambda one: one.tau),
    (Gauge, "fixations", "Mean for a frame", lambda one: one.fixations),
    (Counter, "frames", "Frames recognized", lambda one: one.frames),
    (Counter, "dropped_frames", "Frames passed over", lambda one: one.dropped),
    (Counter, "observations", "Glances and fixations", lambda one: one.observations),
)


@dataclass
class _Collector:
    status: Status
    visits: Mapping[tuple[str, str], int]  # by camera and label
    lost: Mapping[str, int]
    waiting: Mapping[str, int]

    def _family(self, kind: type, name: str, meaning: str, keys: str, values: Mapping) -> Metric:
        """An only camera without a name has no label."""
        skipped = keys.startswith("camera") and not self.status.named_cameras()
        family = kind(f"foveate_{name}", meaning, labels=keys.split()[skipped:])
        for labels, value in values.items():
            family.add_metric(([labels] if isinstance(labels, str) else labels)[skipped:], value)
        return family

    def collect(self) -> Iterator[Metric]:
        status, budget, family = self.status, self.status.budget, self._family
        gauges = {
            "temperature_celsius": ("Of the chip", status.temperature_c),
            "power_budget_watts": ("The limit", budget.power_w),
            "latency_budget_seconds": ("The limit", budget.latency_ms and budget.latency_ms / 1000),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield Gauge(f"foveate_{name}", meaning, value)
        for kind, name, meaning, read in EACH_CAMERAS:
            yield family(
                kind, name, meaning, "camera", {one.name: read(one) for one in status.cameras}
            )
        states = {(one.name, one.state): 1 for one in status.cameras if one.state}
        power = {status.power_source: status.power_w}
        yield family(Gauge, "power_watts", "Of the board", "source", power)
        yield family(Gauge, "state", "What is seen now", "camera label", states)
        yield family(Counter, "visits", "Visits that have ended", "camera label", self.visits)
        yield family(Counter, "lost_messages", "That an output dropped", "output", self.lost)
        yield family(Gauge, "waiting_messages", "In the outbox", "output", self.waiting)


def exposition(
    status: Status,
    visits: Mapping[tuple[str, str], int],
    lost: Mapping[str, int],
    waiting: Mapping[str, int],
) -> bytes:
    return generate_latest(_Collector(status, visits, lost, waiting))
