"""Opens the outputs to other machines: a broker, webhooks and notification services."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from foveate.edge.camera import Camera
from foveate.edge.control.budget import Budget
from foveate.edge.control.claims import claim, digest
from foveate.edge.errors import FoveateError
from foveate.edge.history.store import History
from foveate.edge.outputs.courier import Courier
from foveate.edge.outputs.outbox import FIRST_RETRY_S, LAST_RETRY_S, Outbox
from foveate.edge.outputs.settings import Outputs
from foveate.edge.outputs.sinks import QUEUED_LINES, QUEUED_PICTURES, Sinks
from foveate.edge.progress import log
from foveate.edge.records import Event

if TYPE_CHECKING:
    from foveate.edge.loop import Loop
    from foveate.edge.outputs.home_assistant import HomeAssistant
    from foveate.edge.outputs.mqtt import Mqtt
    from foveate.edge.outputs.notify import Interest

# A late arrival would switch on a light for nobody. A late notification says when it was.
ARRIVAL_FRESH_S, NOTIFICATION_FRESH_S = 10.0, 300.0
LONGEST_COMMAND = 64


class Receivers:
    def __init__(self, loop: "Loop", sinks: Sinks, history: History) -> None:
        self._loop, self._sinks, self._history = loop, sinks, history
        self.couriers: list[Courier] = []
        self._mqtt: Mqtt | None = None
        self._home: HomeAssistant | None = None

    def _courier(
        self,
        name: str,
        address: object,
        deliver: Callable[[Event], object],
        last_retry_s: float = LAST_RETRY_S,
    ) -> None:
        """Two loops that share a history and a receiver each get an outbox of their own."""
        stack, history = self._sinks.stack, self._history
        receiver = claim(history.path, stack, f"{name}-{digest(address)}")
        self.couriers.append(courier := Courier(name, receiver, history, deliver, last_retry_s))
        self._sinks.counted.append(courier)
        stack.callback(courier.close)

    def _on_arrival(self, receive: Callable[[Event], object]) -> None:
        for camera in self._loop.cameras:
            self._sinks.on("arrival", camera.name, receive)

    def _arrivals(self, name: str, deliver: Callable[[Event], object]) -> None:
        outbox = self._sinks.outbox(name, deliver, QUEUED_LINES, fresh_s=ARRIVAL_FRESH_S)
        self._on_arrival(lambda event: outbox.put(msgspec.structs.replace(event)))  # no picture

    def open_mqtt(self, outputs: Outputs) -> None:
        if not outputs.mqtt:
            return
        from foveate.edge.outputs.mqtt import Mqtt

        loop, sinks = self._loop, self._sinks
        cameras = [(camera.identity, camera.is_named) for camera in loop.cameras]
        self._mqtt = mqtt = Mqtt(outputs.mqtt, cameras, outputs.mqtt_ca)
        sinks.stack.callback(mqtt.close)
        if outputs.mqtt_commands:
            mqtt.subscribe(mqtt.topics.power_command, self._obey)
        if outputs.home_assistant:
            from foveate.edge.outputs.home_assistant import HomeAssistant

            self._home = HomeAssistant(loop, mqtt, outputs.discovery_prefix, outputs.mqtt_commands)
        mqtt.start()

        def publish(how: Callable[[str, bytes], object], event: Event) -> None:
            how(mqtt.topics.of(event), msgspec.json.encode(event))

        address = mqtt.topics.broker, mqtt.topics.base
        self._courier("mqtt", address, partial(publish, mqtt.deliver), FIRST_RETRY_S)
        self._arrivals("mqtt arrivals", partial(publish, mqtt.send))
        if self._home:
            length = QUEUED_PICTURES * len(cameras)
            self._on_arrival(sinks.outbox("home assistant", self._home.visitor, length).put)

    def _obey(self, message: Any) -> None:
        if message.retain:  # left from some earlier time, and so no new instruction
            return
        text = message.payload[:LONGEST_COMMAND].decode(errors="replace").strip()
        try:
            if text:  # an empty one only clears what was retained
                changes = Budget.changes({"power": "" if text.lower() == "none" else text})
                self._loop.change_budget(changes)
                log.info("The broker has changed the budget to %s.", self._loop.budget)
        except (FoveateError, OSError) as error:
            log.warning("A power budget from the broker is refused. %s", error)

    def open_webhooks(self, outputs: Outputs) -> None:
        if not (outputs.webhook or outputs.arrival_webhook):
            return
        from foveate.edge.outputs.webhook import Webhook

        if outputs.webhook:
            hook = Webhook(outputs.webhook)
            self._courier("webhook", hook.address, hook.post)
        if outputs.arrival_webhook:
            self._arrivals("arrival webhook", Webhook(outputs.arrival_webhook).post)

    def open_notifications(self, each: Mapping[Camera, Outputs]) -> None:
        if not (each := {camera: outputs for camera, outputs in each.items() if outputs.notify}):
            return
        from foveate.edge.outputs.notify import Interest, Notifier

        def opened(address: str) -> Outbox[Event]:
            send, length = Notifier(address).send, QUEUED_PICTURES * len(each)
            return self._sinks.outbox("notify", send, length, fresh_s=NOTIFICATION_FRESH_S)

        known = set[str]()
        for camera, outputs in each.items():
            interest = Interest(camera, outputs.notify_labels, outputs.notify_cooldown_s)
            known |= interest.known
            outboxes = [
                self._sinks.shared(("notify", a), partial(opened, a)) for a in outputs.notify
            ]
            self._sinks.on("arrival", camera.name, partial(_notify, interest, outboxes))
        for label in (label for outputs in each.values() for label in outputs.notify_labels):
            if label.strip().casefold() not in known:
                raise FoveateError(f"The model has no label {label!r} to notify of.")

    def show(self, camera: Camera, state: str) -> None:
        if self._mqtt:
            self._mqtt.retain(f"{self._mqtt.topics.cameras[camera.name]}/state", state)
        if self._home:
            self._home.occupancy(camera, camera.watcher.is_occupied)

    def beat(self) -> None:
        if self._home:
            self._home.board()


def _notify(interest: "Interest", outboxes: list[Outbox[Event]], arrival: Event) -> None:
    if interest.takes(arrival.label or "", time.monotonic()):
        for outbox in outboxes:
            outbox.put(arrival)
