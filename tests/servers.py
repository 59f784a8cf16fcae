"""Real servers on loopback, and waiting for what they do."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def require(is_there, name):
    """CI installs them all, so there a missing one is a failure."""
    if not is_there:
        (pytest.fail if os.environ.get("FOVEATE_TEST_ALL") else pytest.skip)(f"needs {name}")


def program(name):
    require(path := shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"), name)
    return path


def system_has(*modules):
    """Whether the Python that a board would use is new enough, and has them."""
    code = f"import {', '.join(['sys', *modules])}; sys.exit(sys.version_info < (3, 10))"
    command = "/usr/bin/python3", "-I", "-c", code
    return shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=60):
    patience = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < patience, "waited in vain"
        time.sleep(0.02)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def started(*command, port=None, **options):
    quiet = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(list(map(str, command)), **quiet | options) as process:
        try:
            until(lambda: not port or listens(port))
            yield process
        finally:
            process.kill()


def mosquitto(folder, port, more=""):
    text = f"user {getpass.getuser()}\nlistener {port} 127.0.0.1\nallow_anonymous true\n{more}"
    (folder / "mosquitto.conf").write_text(text)
    return started(program("mosquitto"), "-c", folder / "mosquitto.conf", port=port)


def publish(port, topic, payload, *flags):
    command = program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(port), "-q", "1", "-t", topic
    subprocess.run([*command, "-m", payload, *flags], check=True)


@contextmanager
def web_receiver(port=0):
    """Its `received` fills with each POST's body. Its `status` is what it answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), server.status
            (server.received if status < 300 else server.refused).append(json.loads(body))
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.received, server.refused, server.status = [], [], 200
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def subscribed(port):
    """Gives a list that fills with (topic, payload)."""
    from paho.mqtt import client as paho

    messages, ready, client = [], [], paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: messages.append((message.topic, message.payload))
    client.on_subscribe = lambda *_: ready.append(True)
    client.connect("127.0.0.1", port)
    client.subscribe("#", qos=1)
    client.loop_start()
    try:
        until(lambda: ready)
        yield messages
    finally:
        client.disconnect()
        client.loop_stop()


def mediamtx(folder, port, password, transport="tcp"):
    """Anyone may publish, and `viewer` may read."""
    (folder / "mediamtx.yml").write_text(
        f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [{transport}]\n"
        f"rtpAddress: 127.0.0.1:{port & ~1}\nrtcpAddress: 127.0.0.1:{port | 1}\n"
        "rtmp: false\nhls: false\nwebrtc: false\nsrt: false\n"
        "authInternalUsers:\n- {user: any, permissions: [{action: publish}]}\n"
        f"- {{user: viewer, pass: '{password}', permissions: [{{action: read}}]}}\n"
        "paths: {all_others: }\n"
    )
    return started(program("mediamtx"), folder / "mediamtx.yml", port=port, cwd=folder)


def publisher(
    port,
    source="-re -f lavfi -i color=c=0xff0000:s=320x240:r=30",
    transport="tcp",
    path="camera",
    **options,
):
    encoding = "-c:v libx264 -preset ultrafast -tune zerolatency -g 30 -pix_fmt yuv420p"
    target = f"-rtsp_transport {transport} -f rtsp rtsp://127.0.0.1:{port}/{path}"
    return started(program("ffmpeg"), *f"{source} {encoding} {target}".split(), **options)
