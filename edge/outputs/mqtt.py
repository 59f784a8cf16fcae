"""The connection to an MQTT broker. paho's own thread connects, and connects again."""

import contextlib
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path
from foveate.edge.outputs.outbox import FLUSH_S, Unreachable
from foveate.edge.outputs.topics import Topics
from foveate.edge.outputs.urls import parse_url
from foveate.edge.progress import log

QUEUED, CONNECTING_S = 1000, 0.7
PORTS = {"mqtt": 1883, "mqtts": 8883}
Handler = Callable[[paho.MQTTMessage], None]


def _tls(authority: str | Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority and user_path(authority))
    except OSError as error:
        raise FoveateError(f"Cannot read certificates from {authority}: {error.strerror}") from None


class Mqtt:
    def __init__(
        self, address: str, cameras: Sequence[tuple[str, bool]], authority: str | Path | None = None
    ) -> None:
        """`cameras` are as `Topics` takes them."""
        address = address if "://" in address or "${" in address else f"mqtt://{address}"
        url = parse_url(address, tuple(PORTS), "mqtt://user:password@broker:1883/garden/feeder")
        self._host, self._port = url.host, url.port or PORTS[url.scheme]
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2)
        if url.scheme == "mqtts":
            client.tls_set_context(_tls(authority))
        elif authority:
            raise FoveateError("--mqtt-ca is for TLS. Write the broker's address with mqtts://.")
        self._held = ExitStack()
        self.topics = Topics(self._host, self._port, url.path, cameras, self._held)
        self._retained: dict[str, str | bytes] = {self.topics.availability: "online"}
        self._subscribed: list[str] = []
        self._is_up, self._is_closed, self._complaint = threading.Event(), False, ""
        self._retaining = threading.Lock()
        if url.login:
            client.username_pw_set(*url.login)
        client.will_set(self.topics.availability, "offline", qos=1, retain=True)
        client.max_queued_messages_set(QUEUED)
        client.reconnect_delay_set(1, 8)
        client.on_connect = self._connected
        client.on_disconnect = lambda *_: self._disconnected()
        client.on_connect_fail = lambda *_: self._complain(
            sys.exc_info()[1] or "it does not answer"
        )

    def start(self) -> None:
        self._client.connect_async(self._host, self._port, keepalive=30)
        self._client.loop_start()

    def _complain(self, cause: object) -> None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted ({cause.verify_message}); see --mqtt-ca"
        cause = str(getattr(cause, "strerror", None) or cause)
        if cause != self._complaint and not self._is_closed:
            log.warning("Cannot reach the MQTT broker %s: %s. Events wait.", self._host, cause)
        self._complaint = cause

    def _disconnected(self) -> None:
        self._is_up.clear()
        if not self._complaint:
            self._complain("it closed the connection")

    def _connected(self, client: Any, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            return self._complain(reason)
        self._complaint = ""
        # Or an arrival would wait for the message before it to be acknowledged.
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for pattern in self._subscribed:
            client.subscribe(pattern, qos=1)
        with self._retaining:
            for topic, payload in self._retained.items():
                client.publish(topic, payload, retain=True)
            self._is_up.set()

    def subscribe(self, pattern: str, handle: Handler) -> None:
        """Before `start`."""
        self._subscribed.append(pattern)
        self._client.message_callback_add(pattern, lambda _, __, message: handle(message))

    def retain(self, topic: str, payload: str | bytes) -> None:
        """Never queued, since only the latest value matters. An empty one clears the topic."""
        with self._retaining:
            is_new, self._retained[topic] = self._retained.get(topic) != payload, payload
            if is_new and self._is_up.is_set():
                self._client.publish(topic, payload, retain=True)

    def send(self, topic: str, payload: bytes) -> paho.MQTTMessageInfo:
        if not self._is_up.wait(CONNECTING_S):
            raise Unreachable
        return self._client.publish(topic, payload, qos=1)

    def deliver(self, topic: str, payload: bytes) -> None:
        """Returns once the broker has it. paho sends it again over each new connection."""
        sent = self.send(topic, payload)
        while not sent.is_published():
            if self._is_closed:
                raise Unreachable
            sent.wait_for_publish(FLUSH_S)

    def close(self) -> None:
        def leave() -> None:
            last = self._client.publish(self.topics.availability, "offline", 1, retain=True)
            with contextlib.suppress(RuntimeError, ValueError):  # it is not connected
                last.wait_for_publish(FLUSH_S)
            self._client.disconnect()
            self._client.loop_stop()

        self._is_closed = True
        # paho may be in the middle of a slow connection attempt.
        (thread := threading.Thread(target=leave, daemon=True)).start()
        thread.join(FLUSH_S)
        self._held.close()
