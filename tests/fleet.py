"""Boards that are real sshd servers on loopback, each with a prefix of its own."""

import contextlib
import getpass
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from servers import free_port, program, require, started, system_has, until

from foveate.edge.files import checksum
from foveate.edge.runtime.backends.replay import read_reference, write_reference
from foveate.firmware_scripts.board import processes
from foveate.firmware_scripts.board.layout import Layout

TINY = Path(__file__).parent / "released" / "bundle-1"


def variant(folder, name, wrong=False):
    """Another model: the same graphs under another name. A `wrong` one fails its check."""
    copy = shutil.copytree(TINY, folder / name)
    manifest = json.loads((copy / "manifest.json").read_bytes()) | {"description": name}
    if wrong:
        reference = read_reference(copy / "reference.npz")
        reference["glance"][0].outputs["logits"] *= -9
        write_reference(copy / "reference.npz", reference)
        manifest["checksums"]["reference.npz"] = checksum(copy / "reference.npz")
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


class Fleet(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        require(program("ssh") and system_has(), "Python 3.10 or later as /usr/bin/python3")
        self.folder, self.config, self.key = folder, folder / "ssh config", folder / "key"
        subprocess.run(
            [program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", self.key], check=True
        )
        self.public_key = self.key.with_suffix(".pub").read_text()
        (folder / "known").write_text(f"board {self.public_key}")
        self.config.write_text(
            f'HostName 127.0.0.1\nIdentityFile "{self.key}"\nIdentitiesOnly yes\n'
            f'UserKnownHostsFile "{folder}/known"\nHostKeyAlias board\nStrictHostKeyChecking yes\n'
        )

    def name(self, host, port, user=None):
        with self.config.open("a") as config:
            config.write(f"Host {host}\n Port {port}\n User {user or getpass.getuser()}\n")

    def add(self, host, prefix="~/it's a $prefix"):
        port, home = free_port(), self.folder / host
        home.mkdir()
        self.name(host, port)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        settings = {
            "ListenAddress": f"127.0.0.1:{port}",
            "HostKey": self.key,
            "AuthorizedKeysFile": self.key.with_suffix(".pub"),
            "StrictModes": "no",
            "PidFile": "none",
            "Subsystem": "sftp internal-sftp",
            "SetEnv": f"HOME={home} FOVEATE_SYSROOT={home}/root",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        sshd = self.enter_context(
            started(program("sshd"), "-D", "-f/dev/null", *options, port=port)
        )
        board = Board(self, host, prefix, Layout(Path(prefix.replace("~", str(home)))), sshd)
        self.callback(board.halt)
        return board


class Board:
    def __init__(self, fleet, host, prefix, layout, sshd):
        self.host, self.layout, self.sshd, self.root = (
            host,
            layout,
            sshd,
            fleet.folder / host / "root",
        )
        self.flags = ["--ssh-config", str(fleet.config), "--prefix", prefix]

    def command(self, *arguments):
        return [sys.executable, "-m", "foveate", *map(str, arguments), *self.flags]

    def cli(self, *arguments):
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        return subprocess.run(self.command(*arguments), timeout=600, **options)

    def deploy(self, bundle, *more):
        return self.cli("deploy", bundle, self.host, "--no-service", *more)

    def serving(self):
        """The name of the one model that is recognizing fresh frames."""

        def statuses():
            found = (processes.status(self.layout, pid) for pid in processes.loops(self.layout))
            return [(status["model"], status["frames"]) for status in found if status]

        def advancing():
            before = statuses()
            with contextlib.suppress(AssertionError):
                after = until(lambda: (now := statuses()) != before and now, 2)
                return (
                    len(before) == len(after) == 1 and after[0][0] == before[0][0] and after[0][0]
                )

        return until(advancing).removesuffix(" (float)")

    def halt(self):
        processes.stop(processes.keepers(self.layout) + processes.loops(self.layout))
