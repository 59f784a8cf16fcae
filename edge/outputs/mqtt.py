"""Events, the current state and availability, on an MQTT broker."""

import contextlib
import socket
import threading
from typing import Any

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from foveate.edge.errors import FoveateError
from foveate.edge.outputs.names import escaped
from foveate.edge.outputs.outbox import FLUSH_S
from foveate.edge.outputs.urls import parse_url
from foveate.edge.progress import log
from foveate.edge.records import Event

QUEUED = 1000
PORTS = {"mqtt": 1883, "mqtts": 8883}


class Mqtt:
    """paho's own thread connects, reconnects, and sends what was queued meanwhile."""

    name = "mqtt"

    def __init__(self, address: str) -> None:
        address = address if "://" in address or "${" in address else f"mqtt://{address}"
        url = parse_url(address, tuple(PORTS), "mqtt://user:password@broker:1883/garden/feeder")
        self._base = url.path.strip("/") or f"foveate/{escaped(socket.gethostname())}"
        if set(self._base) & set("+#\0"):
            raise FoveateError("An MQTT topic cannot hold + or #.")
        self.lost, self._host, self._complained = 0, url.host, False
        self._retained: dict[str, str | bytes] = {"availability": "online"}
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        if url.login:
            client.username_pw_set(*url.login)
        if url.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._base}/availability", "offline", qos=1, retain=True)
        client.max_queued_messages_set(QUEUED)
        client.reconnect_delay_set(1, 8)
        client.on_connect = self._connected
        client.on_connect_fail = lambda *_: self._complain("it does not answer")
        client.connect_async(url.host, url.port or PORTS[url.scheme], keepalive=30)
        client.loop_start()

    def _complain(self, cause: object) -> None:
        if not self._complained:
            log.warning("Cannot reach the MQTT broker %s: %s. Events wait.", self._host, cause)
        self._complained = True

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            return self._complain(reason)
        self._complained = False
        for topic, payload in list(self._retained.items()):
            self._retain(topic, payload)

    def _retain(self, topic: str, payload: str | bytes) -> None:
        """Never queued, since only the latest value matters."""
        self._retained[topic] = payload
        if self._client.is_connected():
            self._client.publish(f"{self._base}/{topic}", payload, retain=True)

    def state(self, state: str) -> None:
        self._retain("state", state)

    def event(self, event: Event) -> None:
        topic = f"visit/{escaped(event.label or '')}" if event.event == "visit" else "camera"
        sent = self._client.publish(f"{self._base}/{topic}", msgspec.json.encode(event), qos=1)
        self.lost += sent.rc == paho.MQTT_ERR_QUEUE_SIZE

    def close(self) -> None:
        def leave() -> None:
            last = self._client.publish(f"{self._base}/availability", "offline", 1, retain=True)
            with contextlib.suppress(RuntimeError, ValueError):  # it is not connected
                last.wait_for_publish(FLUSH_S)
            self._client.disconnect()
            self._client.loop_stop()

        # paho may be in the middle of a slow connection attempt.
        (thread := threading.Thread(target=leave, daemon=True)).start()
        thread.join(FLUSH_S)
