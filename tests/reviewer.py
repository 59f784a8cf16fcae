"""Runs a `foveate review` command, and answers on its page for the colour that each bird has."""

import io
import json
import subprocess
import sys
from urllib.request import Request, urlopen

import numpy as np
from PIL import Image

BIRDS = "robin", "greenfinch", "blue tit"


def answer_all(link):
    address, _, token = link.partition("/?token=")

    def ask(path, body=None):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with urlopen(Request(address + path, body and json.dumps(body).encode(), headers)) as reply:
            return reply.read()

    def bird(key):
        picture = np.asarray(Image.open(io.BytesIO(ask(f"/picture?key={key}"))))
        return BIRDS[picture.mean((0, 1)).argmax()]

    while keys := [picture["key"] for picture in json.loads(ask("/group"))["pictures"]]:
        label = bird(keys[0])
        ask("/answer", {"keys": [key for key in keys if bird(key) == label], "label": label})


if __name__ == "__main__":
    with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, text=True) as process:
        try:
            answer_all(process.stdout.readline().strip())
        finally:
            process.terminate()
    sys.exit(process.returncode)
