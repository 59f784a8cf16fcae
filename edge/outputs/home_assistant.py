"""The board and its cameras as Home Assistant's devices, by MQTT discovery."""

import math
import socket
import time
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING, Any

import msgspec
from paho.mqtt.client import MQTTMessage

from foveate.edge import units
from foveate.edge.camera import Camera
from foveate.edge.control.claims import digest
from foveate.edge.outputs.drawing import portrait
from foveate.edge.outputs.mqtt import Mqtt
from foveate.edge.outputs.topics import checked_prefix
from foveate.edge.records import Event

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

BOARD_EVERY_S, LONGEST_STATE = 10.0, 255
Entity = tuple[str, str, dict[str, Any]]  # its platform, its key, and its config


class HomeAssistant:
    def __init__(self, loop: "Loop", mqtt: Mqtt, prefix: str, takes_commands: bool) -> None:
        self._loop, self._mqtt, self._topics = loop, mqtt, mqtt.topics
        self._due, self._budget = -math.inf, loop.budget
        prefix, self._node = checked_prefix(prefix), f"foveate_{digest(mqtt.topics.root)}"
        entities = list(self._of_board(takes_commands))
        entities += [entity for camera in loop.cameras for entity in self._of_camera(camera)]
        origin = {"name": "foveate", "sw_version": metadata.version("foveate")}
        usual = {"origin": origin, "availability": [{"topic": mqtt.topics.availability}]}
        self._configs = {
            f"{prefix}/{platform}/{self._node}/{key}/config": usual | config | {"unique_id": key}
            for platform, key, config in entities
        }
        for topic, config in self._configs.items():
            mqtt.retain(topic, msgspec.json.encode(config))
        mqtt.subscribe(f"{prefix}/+/{self._node}/+/config", self._remove_if_outdated)

    def _remove_if_outdated(self, message: MQTTMessage) -> None:
        """As is one of a camera that has left the config."""
        if message.payload and message.topic not in self._configs:
            self._mqtt.retain(message.topic, b"")

    def _of_board(self, takes_commands: bool) -> Iterator[Entity]:
        topics, node = self._topics, self._node
        name, model = f"foveate on {socket.gethostname()}", self._loop.status().board
        device = {"identifiers": [node], "name": name, "manufacturer": "foveate", "model": model}

        def reading(name: str, field: str, kind: str, unit: str) -> dict[str, Any]:
            return {
                "name": name,
                "device": device,
                "device_class": kind,
                "unit_of_measurement": unit,
                "state_topic": topics.board,
                "value_template": f"{{{{ value_json.{field} }}}}",
            }

        measured = {"state_class": "measurement", "suggested_display_precision": 1}
        yield "sensor", f"{node}_power", reading("Power", "power_w", "power", "W") | measured
        heat = reading("Temperature", "temperature_c", "temperature", "°C")
        yield "sensor", f"{node}_temperature", heat | measured
        budget = reading("Power budget", "power_budget_w", "power", "W")
        if not takes_commands:
            yield "sensor", f"{node}_power_budget", budget
            return
        command = {"device": device, "command_topic": topics.power_command}
        limits = {"min": 0.1, "max": units.POWER.most, "step": 0.1, "mode": "box"}
        yield "number", f"{node}_power_budget", budget | command | limits
        yield (
            "button",
            f"{node}_lift",
            command | {"name": "Lift power budget", "payload_press": "none"},
        )

    def _of_camera(self, camera: Camera) -> Iterator[Entity]:
        topic = self._topics.cameras[camera.name]
        key = f"foveate_{digest(topic)}_camera"
        name = camera.name if camera.is_named else f"{socket.gethostname()} camera"
        device = {"identifiers": [key], "name": name, "via_device": self._node}
        device |= {"manufacturer": "foveate", "model": "camera"}
        is_up = "{{ 'offline' if value == 'camera_down' else 'online' }}"
        occupancy = {
            "name": "Occupancy",
            "device_class": "occupancy",
            "state_topic": f"{topic}/occupancy",
            "availability_mode": "all",
            "availability": [
                {"topic": self._topics.availability},
                {"topic": f"{topic}/state", "value_template": is_up},
            ],
        }
        visitor = {
            "name": "Last visitor",
            "icon": "mdi:eye",
            "state_topic": f"{topic}/last_visitor",
            "value_template": f"{{{{ value_json.label[:{LONGEST_STATE}] }}}}",
            "json_attributes_topic": f"{topic}/last_visitor",
        }
        picture = {
            "name": "Picture",
            "image_topic": f"{topic}/picture",
            "content_type": "image/jpeg",
        }
        yield "binary_sensor", f"{key}_occupancy", occupancy | {"device": device}
        yield "sensor", f"{key}_last_visitor", visitor | {"device": device}
        yield "image", f"{key}_picture", picture | {"device": device}

    def occupancy(self, camera: Camera, is_occupied: bool) -> None:
        topic = f"{self._topics.cameras[camera.name]}/occupancy"
        self._mqtt.retain(topic, "ON" if is_occupied else "OFF")

    def visitor(self, arrival: Event) -> None:
        """The picture goes first, for automations that react to the visitor and send it on."""
        topic = self._topics.cameras[arrival.camera or ""]
        self._mqtt.retain(f"{topic}/picture", portrait(arrival))
        self._mqtt.retain(f"{topic}/last_visitor", msgspec.json.encode(arrival))

    def board(self) -> None:
        if (now := time.monotonic()) < self._due and self._loop.budget is self._budget:
            return
        status = self._loop.status()
        self._due, self._budget = now + BOARD_EVERY_S, status.budget
        figures = {
            "power_w": round(status.power_w, 2),
            "power_source": status.power_source,
            "temperature_c": status.temperature_c and round(status.temperature_c, 1),
            "power_budget_w": status.budget.power_w,
        }
        self._mqtt.retain(self._topics.board, msgspec.json.encode(figures))
