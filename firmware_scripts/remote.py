"""What the commands do to a host."""

import json
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

import msgspec

from foveate.edge import secrets
from foveate.edge.control.channel import Changes, decode_reply
from foveate.edge.errors import FoveateError
from foveate.edge.history.lookup import Answer, Picture, Request, Saver
from foveate.edge.outputs.tokens import link
from foveate.edge.records import Finding, Status
from foveate.firmware_scripts.board.layout import SOURCE, SYSTEM_PREFIX, USER_PREFIX
from foveate.firmware_scripts.facts import Facts
from foveate.firmware_scripts.ssh import Host

if TYPE_CHECKING:
    from foveate.firmware_scripts.kit import Shipment

Result = TypeVar("Result")
MAX_HOSTS = 256


class Deployed(msgspec.Struct):
    release: str
    model: str
    changed: bool
    received: int  # bytes
    cameras: dict[str, str] = {}  # the connection of each


def each_host(
    hosts: Sequence[Host], work: Callable[[Host], Result]
) -> Iterator[tuple[Host, Result | FoveateError]]:
    """All at once, and each result as it comes, so that a dead host delays no other."""
    if len(hosts := list(dict.fromkeys(hosts))) > MAX_HOSTS:
        raise FoveateError(
            f"The limit is {MAX_HOSTS} hosts at once. Use the Ansible role for more."
        )

    def attempt(host: Host) -> tuple[Host, Result | FoveateError]:
        try:
            return host, work(replace(host, may_prompt=len(hosts) == 1))
        except (FoveateError, OSError) as error:
            return host, FoveateError(str(error))

    with ThreadPoolExecutor(len(hosts)) as pool:
        for done in as_completed([pool.submit(attempt, host) for host in hosts]):
            yield done.result()


def probe(host: Host, service: bool = False) -> Facts:
    return msgspec.convert(host.run("probe", "service" if service else "plain"), Facts)


def deploy(host: Host, shipment: "Shipment", service: bool) -> Deployed:
    from foveate.firmware_scripts.kit import Kit

    host = replace(host, prefix=host.prefix or (SYSTEM_PREFIX if service else USER_PREFIX))
    facts = probe(host, service)
    host, kit = replace(host, prefix=facts.prefix), Kit(shipment, facts)  # sudo has another home
    if facts.target == "jetson" and "tensorrt" not in facts.modules:
        raise FoveateError("It has no TensorRT. Run `sudo apt install nvidia-jetpack` there.")
    if service and not facts.has_systemd:
        raise FoveateError("It does not run systemd. Use --no-service.")
    if needs_root := service and not facts.is_set_up:
        host.run("set-up", facts.user, as_root=True)
    # A connection that the user shares would not know of the new group.
    options = ["-oControlPath=none"] * needs_root
    return msgspec.convert(host.run("install", feed=kit.write, options=options), Deployed)


def roll_back(host: Host, health_s: float) -> Deployed:
    return msgspec.convert(host.run("rollback", str(health_s)), Deployed)


def uninstall(host: Host, purge: bool) -> str:
    facts = probe(host)
    what = "purge" if purge else "keep"
    replace(host, prefix=facts.prefix).run("uninstall", what, as_root=facts.has_unit)
    return "removed" if purge else f"removed, except {facts.prefix}/site"


def ask(host: Host, changes: Changes) -> tuple[Status, str | None]:
    return decode_reply(json.dumps(host.run("ask", json.dumps(changes))).encode())


def visits(host: Host, request: Request, save: Saver | None) -> Answer:
    answers = list[Answer]()

    def take(line: str) -> None:
        if line.startswith("{"):  # a login script may have its own things to say
            found = msgspec.json.decode(line, type=Answer | Picture)
            if isinstance(found, Answer):
                answers.append(found)
            elif save:
                save(found.visit, found.content)

    host.run("visits", msgspec.json.encode(request).decode(), each_line=take)
    return answers[-1]


@contextmanager
def tunnel(host: Host, port: int) -> Iterator[tuple[str, subprocess.Popen]]:
    """Gives the live view's link on this machine, and the SSH process that carries it."""
    status, token = ask(host, {})
    if not (view := status.view):
        raise FoveateError("Its live view is off. Add `view = true` to its config.")
    with socket.socket() as spare:
        spare.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        spare.bind(("127.0.0.1", port))
        port = spare.getsockname()[1]
    there = urlsplit(view).netloc.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
    forward = "-oExitOnForwardFailure=yes", "-oControlPath=none", f"-L127.0.0.1:{port}:{there}"
    # It answers once the tunnel stands, and ends when this process does.
    command = [*host.ssh(*forward), "echo && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise FoveateError("SSH could not make the tunnel.")
            yield link(f"http://127.0.0.1:{port}", token), process
        finally:
            process.terminate()


def examine(host: Host, bundle: str | None, source: str | None) -> list[Finding]:
    """Before a deploy there is no runtime to ask, and so only what the system says of itself."""
    facts, lines = probe(host), list[str]()
    if facts.is_deployed:
        flags, camera = [f"--bundle={bundle}"] * bool(bundle), secrets.expand(source or "").encode()
        try:
            host.run(
                "doctor", *flags, feed=lambda stdin: stdin.write(camera), each_line=lines.append
            )
        except FoveateError:
            if not lines:  # a fault among its findings also ends it with an error
                raise
        shown = f"${{{SOURCE}}}", secrets.without_secrets(source or "")
        found = (msgspec.json.decode(line, type=Finding) for line in lines if line.startswith("{"))
        return [msgspec.structs.replace(one, found=one.found.replace(*shown)) for one in found]
    facts.check_supported()
    has = ", ".join(["Python {}.{}".format(*facts.python), *facts.modules])
    findings = [Finding("board", f"{facts.board}, {facts.machine}"), Finding("system", has)]
    for target, module, level, package in (
        ("jetson", "tensorrt", "fault", "nvidia-jetpack"),
        ("pi", "picamera2", "warning", "python3-picamera2"),
    ):
        if facts.target == target and module not in facts.modules:
            fix = f"Run `sudo apt install {package}` there."
            findings.append(Finding(module, "It is not installed.", level, fix))  # type: ignore[arg-type]
    fix = f"Deploy a `{facts.target}` bundle, and ask again."
    return [
        *findings,
        Finding("runtime", f"Nothing is deployed in {facts.prefix}.", "warning", fix),
    ]
