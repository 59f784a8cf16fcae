"""Tells phones and chats of an arrival, through Apprise."""

import logging
import math
import time
from collections.abc import Sequence

import apprise
from apprise.attachment.memory import AttachMemory

from foveate.edge import secrets
from foveate.edge.camera import Camera
from foveate.edge.errors import FoveateError
from foveate.edge.outputs.drawing import portrait
from foveate.edge.records import Event

# Its messages can hold an address's tokens.
logging.getLogger("apprise").propagate = False


class Notifier:
    def __init__(self, address: str) -> None:
        names = {"app_id": "foveate", "app_desc": "foveate", "async_mode": False}
        no_icons = dict.fromkeys(("image_url_mask", "image_url_logo", "image_path_mask"), False)
        asset = apprise.AppriseAsset(**names, **no_icons)  # type: ignore[arg-type]
        self._service = apprise.Apprise(asset=asset)
        if not self._service.add(secrets.expand(address.strip())):
            raise FoveateError(
                "Apprise cannot read a --notify address. Write it like "
                "tgram://${BOT_TOKEN}/CHAT_ID. Its documentation has the form for each service."
            )

    def send(self, arrival: Event) -> None:
        clock = time.strftime("%H:%M:%S", time.localtime(arrival.time))
        if not self._service.notify(
            title=f"{arrival.label} at {arrival.camera}",
            body=f"{arrival.label} at {arrival.camera}, {clock}, {arrival.confidence:.0%} sure",
            body_format=apprise.NotifyFormat.TEXT,  # so that a label is escaped where HTML is sent
            attach=AttachMemory(portrait(arrival), "visitor.jpg", "image/jpeg"),
        ):
            raise OSError("the service did not take it. Try the address with `apprise -vv`.")


class Interest:
    """Which of one camera's arrivals are worth a notification."""

    def __init__(self, camera: Camera, labels: Sequence[str], cooldown_s: float) -> None:
        model, self._cooldown_s = camera.recognizer, cooldown_s
        meant = {name.casefold(): {name} for name in model.labels}
        for group, members in model.groups.items():
            meant[group.casefold()] = {group, *(model.labels[member] for member in members)}
        typed = [label.strip().casefold() for label in labels]
        self.known = meant.keys() & typed
        self._labels = {name for label in self.known for name in meant[label]} if labels else None
        self._told: dict[str, float] = {}

    def takes(self, label: str, now_s: float) -> bool:
        if self._labels is not None and label not in self._labels:
            return False
        if now_s - self._told.get(label, -math.inf) < self._cooldown_s:
            return False
        self._told[label] = now_s
        return True
