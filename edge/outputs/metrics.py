"""Prometheus metrics. They are worked out when asked for, and cost the loop nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from foveate.edge.records import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class _Collector:
    status: Status
    visits: Mapping[str, int]
    lost: Mapping[str, int]

    def collect(self) -> Iterator[Metric]:
        status, budget = self.status, self.status.budget
        gauges = {
            "camera_up": ("1 while frames arrive", float(status.camera == "up")),
            "frames_per_second": ("Frames recognized", status.fps),
            "latency_seconds": ("Mean time from decoded frame to result", status.latency_ms / 1000),
            "tau": ("The stop score in force", status.tau),
            "fixations": ("Mean for a frame", status.fixations),
            "temperature_celsius": ("Of the chip", status.temperature_c),
            "power_budget_watts": ("The limit", budget.power_w),
            "latency_budget_seconds": ("The limit", budget.latency_ms and budget.latency_ms / 1000),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"foveate_{name}", meaning, value)
        yield CounterMetricFamily("foveate_frames", "Frames recognized", status.frames)
        yield CounterMetricFamily("foveate_dropped_frames", "Frames passed over", status.dropped)
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, meaning, key, values in (
            (gauge, "power_watts", "Of the board", "source", {status.power_source: status.power_w}),
            (
                gauge,
                "state",
                "What is seen now",
                "label",
                {status.state: 1} if status.state else {},
            ),
            (counter, "visits", "Visits that have ended", "label", self.visits),
            (counter, "lost_messages", "That an output dropped", "output", self.lost),
        ):
            family = kind(f"foveate_{name}", meaning, labels=[key])
            for label, number in values.items():
                family.add_metric([label], number)
            yield family


def exposition(status: Status, visits: Mapping[str, int], lost: Mapping[str, int]) -> bytes:
    return generate_latest(_Collector(status, visits, lost))
