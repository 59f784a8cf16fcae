"""`deploy`, `rollback`, `logs`, `view`, `uninstall` and `flash`, and `kit` for the Ansible role."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from foveate.cli import live, options, output
from foveate.edge import units
from foveate.edge.control.channel import ask
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path
from foveate.edge.outputs.tokens import link
from foveate.edge.records import UNNAMED

if TYPE_CHECKING:
    from foveate.firmware_scripts.kit import Shipment
    from foveate.firmware_scripts.remote import Deployed
    from foveate.firmware_scripts.ssh import Host

Hosts = Annotated[list[str], Argument(metavar="HOST...", help="As ssh takes them: user@board.")]
OneHost = Annotated[str, Argument(metavar="HOST", help="As ssh takes it: user@board.")]
Config = Annotated[Path | None, Option(help="Replaces the board's config for `run`.")]
Source = Annotated[str | None, Option(help="Its camera. At first: USB if any, else csi://0.")]
Health = Annotated[str, Option(help="How long a release has to recognize frames.")]


def _shipment(name: str, config: Path | None, source: str | None, health: str) -> "Shipment":
    health_s, own_models = units.DURATION.parse(health), set[str]()
    if config := config and user_path(config):
        flags, cameras = live.config_in(config)
        if cameras and source:
            raise FoveateError(f"{config} has [cameras] tables, so give no --source.")
        if not (source or cameras or flags.get("source")):
            raise FoveateError(f'{config} names no camera. Add a line such as source = "csi://0".')
        own_models = {str(table["bundle"]) for table in cameras.values() if table.get("bundle")}
    if any("$" in model for model in own_models):
        raise FoveateError("A camera's bundle cannot be named by a variable, in a deployed config.")
    from foveate import library
    from foveate.edge.runtime.bundle import open_bundle
    from foveate.firmware_scripts.kit import Shipment

    text = config.read_text("utf-8-sig") if config else None
    bundle = open_bundle(library.bundle_folder(name))
    others = {model: open_bundle(library.bundle_folder(model)) for model in sorted(own_models)}
    return Shipment(name, bundle, text, source, health_s, others)


def _on_each(
    names: list[str], ssh_config: Path | None, prefix: str | None, work: Callable[["Host"], str]
) -> None:
    from foveate.firmware_scripts import remote, ssh

    failed = False
    for host, result in remote.each_host([ssh.Host(n, ssh_config, prefix) for n in names], work):
        failed |= isinstance(result, FoveateError)
        output.say(f"{host.name}: {'FAILED. ' * isinstance(result, FoveateError)}{result}")
    raise Exit(failed)


def _running(done: "Deployed") -> str:
    sent = f" after {done.received / 1e6:.1f} MB" * bool(done.received)
    cameras = (name if one == "up" else f"{name} ({one})" for name, one in done.cameras.items())
    named = f"; cameras: {', '.join(cameras)}" * (set(done.cameras) not in (set(), {UNNAMED}))
    outcome = "running" if done.changed else "unchanged"
    return f"{outcome}{sent}: release {done.release}, {done.model}{named}"


def deploy(
    bundle: options.Bundle,
    hosts: Hosts,
    config: Config = None,
    source: Source = None,
    service: Annotated[bool, Option(help="Run it under systemd, from every boot.")] = True,
    health_timeout: Health = "30s",
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Install or update, safely: foveate deploy birds.bundle jetson@host"""
    from foveate.firmware_scripts import remote

    shipment = _shipment(bundle, config, source, health_timeout)
    _on_each(hosts, ssh_config, prefix, lambda h: _running(remote.deploy(h, shipment, service)))


def rollback(
    hosts: Hosts,
    health_timeout: Health = "30s",
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Go back to the release before: foveate rollback jetson@host"""
    from foveate.firmware_scripts import remote

    health_s = units.DURATION.parse(health_timeout)
    _on_each(hosts, ssh_config, prefix, lambda host: _running(remote.roll_back(host, health_s)))


def uninstall(
    hosts: Hosts,
    purge: Annotated[bool, Option("--purge", help="Also its config, events and pictures.")] = False,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Stop and remove it: foveate uninstall jetson@host"""
    from foveate.firmware_scripts import remote

    _on_each(hosts, ssh_config, prefix, lambda host: remote.uninstall(host, purge))


def logs(
    host: OneHost,
    lines: Annotated[int, Option("--lines", "-n", min=0, help="How many of the last.")] = 100,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep showing new ones.")] = False,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Show a board's log: foveate logs jetson@host -f"""
    from foveate.firmware_scripts.ssh import Host

    flags = [f"--lines={lines}", *["--follow"] * follow]
    with suppress(KeyboardInterrupt):
        Host(host, ssh_config, prefix).run("logs", *flags, each_line=output.say)


def view(
    host: Annotated[
        str | None, Argument(metavar="[HOST]", help="A board. Default: the loop that runs here.")
    ] = None,
    camera: options.Camera = None,
    pid: options.Pid = None,
    port: Annotated[int, Option(min=0, max=65535, help="On this machine. 0: any free one.")] = 0,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Give the live view's link, through SSH for a board: foveate view jetson@host"""
    if host is None:
        status, token = ask({}, pid, camera)
        if not status.view:
            raise FoveateError("Its live view is off. Start it with --view.")
        return output.say(link(status.view, token))
    from foveate.firmware_scripts import remote, ssh

    tunnel = remote.tunnel(ssh.Host(host, ssh_config, prefix), port)
    with suppress(KeyboardInterrupt), tunnel as (url, carrier):
        output.say(url)
        output.note("Open that in a browser. Ctrl-C closes the tunnel.")
        carrier.wait()
        raise FoveateError("The connection was lost.")


def flash(
    bundle: options.Bundle,
    rootfs: Annotated[Path, Option(help="Linux_for_Tegra/rootfs, or a mounted Pi image.")],
    config: Config = None,
    source: Source = None,
    board: Annotated[str | None, Option(help="A Jetson, such as orin-nano or agx-orin.")] = None,
) -> None:
    """Bake it into an image before flashing: foveate flash birds.bundle --rootfs rootfs"""
    from foveate.firmware_scripts.baking import bake

    advice, command = bake(_shipment(bundle, config, source, "1s"), rootfs, board and board.lower())
    output.note(f"Baked into {rootfs}; it finishes on first boot. {advice}")
    output.say(command)


def kit(
    out: Annotated[Path, Option()],
    bundle: str | None = None,
    config: Config = None,
    source: Source = None,
    health_timeout: Health = "30s",
) -> None:
    """Writes board.pyz, or with a bundle kit.tar, for the board whose facts are on stdin."""
    import msgspec

    from foveate.edge.files import write_bytes
    from foveate.firmware_scripts import archives, facts
    from foveate.firmware_scripts.kit import Kit

    if bundle is None:
        return write_bytes(out / "board.pyz", archives.installer())
    board = msgspec.json.decode(sys.stdin.buffer.read(), type=facts.Facts)
    with (out / "kit.tar").open("wb") as stream:
        Kit(_shipment(bundle, config, source, health_timeout), board).write(stream)
