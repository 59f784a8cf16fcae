"""Keeps the current release running, and puts a new one on trial.

A release only becomes current once it has recognized frames. Whatever dies before that, the next
start runs the old one. A trial needs nothing of the SSH session that asked for it.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time

from foveate.edge import service
from foveate.edge.control.sockets import listening
from foveate.edge.errors import FoveateError
from foveate.firmware_scripts.board import processes, settings
from foveate.firmware_scripts.board.layout import CONFIG, SECRETS, Layout
from foveate.firmware_scripts.board.logbook import Logbook

LOADING_S = 3600.0  # an upgrade of TensorRT means building every engine again
WATCHDOG_S = 60.0
RESTART_S = (0.5, 10.0)
PROBATION_S, HEALTHY_FRAMES, SLOW_CAMERA_S = 1.0, 3, 5.0
KEPT_RELEASES = 3
_CREDENTIALS = struct.Struct("3i")


def _trouble(name: str, cameras: dict[str, dict]) -> str:
    camera = cameras[name]
    return f"{name if len(cameras) > 1 else camera['source']}: {camera['fault'] or 'no frame came'}"


class Keeper:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._log, self._watchdog = layout, Logbook(layout.log), service.Watchdog()
        # It is to its loops what systemd is to it, so a hung loop is restarted on any board.
        self._signs = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._signs.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._signs.bind("")
        self._heard: dict[int, float] = {}
        self._requests = listening(layout.keeper)
        self._loop: subprocess.Popen | None = None

    def serve(self) -> None:
        delay_s, due, started = RESTART_S[0], 0.0, 0.0
        while True:
            now = time.monotonic()
            if self._loop and (fault := self._fault(self._loop, started)):
                self._log.write(f"The loop {fault}. Starting it again.")
                processes.stop([self._loop.pid], self._sleep)
                delay_s = (
                    RESTART_S[0] if now - started > WATCHDOG_S else min(2 * delay_s, RESTART_S[1])
                )
                self._loop, due = None, now + delay_s
            if not self._loop and now >= due:
                started, due = now, now + RESTART_S[1]
                self._resume()
            if self._sleep(0.5, self._requests):
                self._answer()
                started = time.monotonic()

    def _fault(self, loop: subprocess.Popen, started: float) -> str | None:
        if loop.poll() is not None:
            return f"ended with status {loop.returncode}"
        heard = self._heard.get(loop.pid)
        limit = heard + WATCHDOG_S if heard else started + LOADING_S
        return "hangs" if time.monotonic() > limit else None

    def _sleep(self, seconds: float, *also: socket.socket) -> bool:
        """Whether one of `also` is ready."""
        self._watchdog.beat()
        self._log.tend()
        ready, _, _ = select.select([self._signs, *also], [], [], seconds)
        if self._signs in ready:
            _, ((_, _, sender),), _, _ = self._signs.recvmsg(
                256, socket.CMSG_SPACE(_CREDENTIALS.size)
            )
            if (pid := _CREDENTIALS.unpack(sender)[0]) in self._heard:
                self._heard[pid] = time.monotonic()
        return any(each in ready for each in also)

    def _take_over(self, release: str, on_trial: bool) -> None:
        """Loads the model while the last loop still runs, and only then stops that one."""
        layout, site = self._layout, self._layout / "site"
        config, secrets = (
            layout.proposed / name
            if on_trial and (layout.proposed / name).exists()
            else site / name
            for name in (CONFIG, SECRETS)
        )
        told = layout.environment(as_service=True)
        told |= json.loads(secrets.read_bytes()) if secrets.exists() else {}
        told |= {
            service.TURN: str(layout / "run/turn"),
            "NOTIFY_SOCKET": "@" + self._signs.getsockname()[1:].decode(),
            "WATCHDOG_USEC": str(int(1e6 * WATCHDOG_S)),
            "FOVEATE_TIMESTAMPS": "1",
        }
        command = layout.loop_command(release, config)
        loop = subprocess.Popen(
            command, cwd=site, env=told, stdout=subprocess.DEVNULL, stderr=self._log.file
        )
        self._heard[loop.pid], started = 0.0, time.monotonic()
        while not self._heard[loop.pid]:
            if fault := self._fault(loop, started):
                del self._heard[loop.pid]
                processes.stop([loop.pid], self._sleep)
                raise FoveateError(self._log.last_error() or f"It {fault}.")
            self._sleep(0.05)
        processes.stop([pid for pid in processes.loops(layout) if pid != loop.pid], self._sleep)
        if self._loop:
            self._loop.poll()  # reaps it
        for stale in (layout / "run").glob("*.sock"):
            if stale.stem != str(loop.pid):
                stale.unlink(missing_ok=True)
        self._loop, self._heard = loop, {loop.pid: time.monotonic()}

    def _resume(self) -> None:
        try:
            settings.conclude(self._layout)
            if releases := self._layout.history():
                return self._take_over(releases[0], on_trial=False)
        except (FoveateError, OSError, ValueError) as error:
            self._log.write(f"The current release does not start. {error}")
        processes.stop(processes.loops(self._layout), self._sleep)
        self._loop = None

    def _await_health(self, backend: str, timeout_s: float, excused: set[str]) -> None:
        """Every camera has to work, but for those `excused`, and at least one does."""
        loop, started, cause = self._loop, time.monotonic(), "it did not answer"
        assert loop is not None
        while (waited := time.monotonic() - started) < timeout_s:
            if loop.poll() is not None:
                raise FoveateError(self._log.last_error() or "It ended before it had run long.")
            if status := processes.status(self._layout, loop.pid):
                if status["backend"] != backend:
                    raise FoveateError(f"It runs on {status['backend']}, not on {backend}.")
                enough = HEALTHY_FRAMES if waited < SLOW_CAMERA_S else 1
                cameras = processes.cameras(status)
                idle = {n for n, c in cameras.items() if c["fault"] or c["frames"] < enough}
                wanting = idle if len(idle) == len(cameras) else idle - excused
                if not wanting and waited > PROBATION_S:
                    return
                cause = "; ".join(_trouble(name, cameras) for name in sorted(wanting))
            self._sleep(0.1)
        raise FoveateError(f"It recognized no fresh frames in {timeout_s:g} s ({cause}).")

    def _try(self, request: dict) -> None:
        layout, release, before = self._layout, request["release"], self._loop
        self._log.write(f"Trying release {release}.")
        # A camera that is down already says nothing against the new release.
        cameras = processes.cameras(processes.status(layout, before.pid) if before else None)
        excused = {name for name, camera in cameras.items() if camera["fault"]}
        try:
            self._take_over(release, on_trial=True)
            if request["health_s"]:
                backend = layout.described(release)["backend"]
                self._await_health(backend, request["health_s"], excused)
            earlier = layout.history()[request["is_rollback"] :]
            layout.record(list(dict.fromkeys([release, *earlier]))[:KEPT_RELEASES])
            settings.conclude(layout)
        except (FoveateError, OSError, ValueError):
            if self._loop is not before:
                self._resume()
            raise
        finally:
            settings.withdraw(layout)

    def _answer(self) -> None:
        with contextlib.suppress(OSError), self._requests.accept()[0] as client:
            client.settimeout(5)
            if not (line := client.makefile("rb").readline(4096).strip()):
                return
            try:
                self._try(json.loads(line))
                fault = None
            except (FoveateError, OSError, ValueError, KeyError) as error:
                fault = str(error)
            self._log.write(f"The trial failed. {fault}" if fault else "It is now the current one.")
            client.sendall(json.dumps({"fault": fault}).encode() + b"\n")


def keep(layout: Layout) -> None:
    os.umask(0o007)
    with (layout / "run/keeper.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FoveateError(f"{layout.prefix} already has a keeper.") from None
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            Keeper(layout).serve()
        except SystemExit:  # a crash, by contrast, leaves the loop running
            processes.stop(processes.loops(layout))
