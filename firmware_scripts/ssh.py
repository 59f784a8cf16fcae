"""Runs the board's commands through the user's own OpenSSH."""

import contextlib
import getpass
import json
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from foveate.edge.errors import FoveateError
from foveate.edge.progress import log
from foveate.firmware_scripts import archives
from foveate.firmware_scripts.board.layout import PYTHON

PATIENCE = ("-oConnectTimeout=15", "-oServerAliveInterval=5", "-oServerAliveCountMax=6")
# Reads the installer from stdin into memory: the board may have none yet, or a full disk.
BOOTSTRAP = (
    "import os,runpy,sys;f=os.memfd_create('board');"
    "os.write(f,sys.stdin.buffer.read(int(sys.argv.pop(1))));"
    "runpy.run_path('/proc/self/fd/%d'%f,run_name='__main__')"
)
_asking = threading.Lock()


@dataclass(frozen=True)
class Host:
    name: str
    ssh_config: Path | None = None
    prefix: str | None = None
    may_prompt: bool = True  # false among several hosts, whose prompts would run together

    def ssh(self, *options: str) -> list[str]:
        if not self.name or self.name.startswith("-"):
            raise FoveateError(f"{self.name!r} is not a host's name.")
        config = ["-F", str(self.ssh_config)] if self.ssh_config else []
        batch = [] if self.may_prompt and sys.stdin.isatty() else ["-oBatchMode=yes"]
        return ["ssh", "-T", *config, *PATIENCE, *batch, *options, "--", self.name]

    def run(
        self,
        command: str,
        *arguments: str,
        feed: Callable[[IO[bytes]], object] | None = None,
        as_root: bool = False,
        options: Sequence[str] = (),
        each_line: Callable[[str], None] | None = None,
    ) -> Any:
        """The command's result. With `each_line`, its output goes there as it comes."""
        sudo, password = self._sudo() if as_root else ([], b"")
        installer = archives.installer()
        remote = [*sudo, PYTHON, "-I", "-c", BOOTSTRAP, str(len(installer))]
        remote += [command, self.prefix or "", *arguments]
        pipes: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*self.ssh(*options), shlex.join(remote)], **pipes)

        def send(stdin: IO[bytes]) -> None:
            with contextlib.suppress(BrokenPipeError), stdin:  # the board says why it stopped
                stdin.write(password + installer)
                if feed:
                    feed(stdin)

        assert process.stdin and process.stdout and process.stderr
        last = ""
        with ThreadPoolExecutor(2) as pool:
            try:
                sending, said = (
                    pool.submit(send, process.stdin),
                    pool.submit(self._relay, process.stderr, bool(feed)),
                )
                for line in process.stdout:
                    last = line.decode(errors="replace").rstrip("\n")
                    if each_line:
                        each_line(last)
                process.wait()
            finally:
                process.kill()
        sending.result()
        if process.returncode:
            cause = said.result() or "The connection was lost."
            is_ours = cause.startswith("Error: ")
            raise FoveateError(cause.removeprefix("Error: ") if is_ours else f"Over SSH: {cause}")
        return None if each_line else json.loads(last)

    def _relay(self, stderr: IO[bytes], as_progress: bool) -> str:
        """Gives the board's error, or else what SSH said last."""
        last = ""
        for raw in stderr:
            line = raw.decode(errors="replace").strip()
            if line.startswith("Error: "):
                last = line
            elif line and not last.startswith("Error: "):
                last = f"The connection was lost after: {line}" if as_progress else line
                if as_progress:
                    log.info("%s: %s", self.name, line)
        return last

    def _sudo(self) -> tuple[list[str], bytes]:
        """A password is asked for here, in sight. On the board sudo could only wait unseen."""
        access = self.run("root-access")
        if access in ("root", "sudo"):
            return ["sudo", "-n", "--"] * (access == "sudo"), b""
        if access == "none" or not sys.stdin.isatty():
            cause = "there is no sudo" if access == "none" else "sudo wants a password"
            raise FoveateError(
                f"The service needs root once, and {cause}. Run this in a terminal, "
                "log in as root, or use --no-service."
            )
        with _asking:
            password = getpass.getpass(f"sudo password on {self.name}: ")
        return ["sudo", "-k", "-S", "-p", "", "--"], password.encode() + b"\n"
