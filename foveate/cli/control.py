"""`budget` and `status`, which talk to a running loop."""

from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Option, Typer

from foveate.cli import options, output, status_text
from foveate.edge.control.advice import advice
from foveate.edge.control.budget import Budget
from foveate.edge.control.channel import Changes, ask, check_camera
from foveate.edge.errors import FoveateError
from foveate.edge.records import Status

if TYPE_CHECKING:
    from foveate.firmware_scripts.ssh import Host

budget = Typer(help="Set, show or clear the running loop's budgets.", no_args_is_help=True)


def _ask(changes: Changes, pid: int | None, camera: str | None, board: "Host | None") -> Status:
    if board is None:
        return ask(changes, pid, camera)[0]
    from foveate.firmware_scripts import remote

    if camera:
        check_camera(remote.ask(board, {})[0], camera)
    return remote.ask(board, changes)[0]


def _show_budget(found: Status) -> None:
    names = ", ".join(camera.name for camera in found.named_cameras())
    whose = f", {'shared by' if len(found.cameras) > 1 else 'for'} {names}" * bool(names)
    output.say(f"Budget: {found.budget}{whose}")
    for line in advice(found):
        output.note(line)


@budget.command("set")
def set_limits(
    power: options.Power = None,
    latency: options.Latency = None,
    deadline: options.Deadline = None,
    max_temp: options.MaxTemp = None,
    camera: options.Camera = None,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Change the given limits, and keep the others: foveate budget set --power 5W"""
    if not (changes := msgspec.to_builtins(Budget.parse(power, latency, deadline, max_temp))):
        raise FoveateError("Give a limit: --power, --latency, --deadline or --max-temp.")
    _show_budget(_ask(changes, pid, camera, options.board(host, ssh_config, prefix)))


@budget.command()
def show(
    camera: options.Camera = None,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Show the limits."""
    _show_budget(_ask({}, pid, camera, options.board(host, ssh_config, prefix)))


@budget.command()
def clear(
    power: Annotated[bool, Option("--power")] = False,
    latency: Annotated[bool, Option("--latency")] = False,
    deadline: Annotated[bool, Option("--deadline")] = False,
    max_temp: Annotated[bool, Option("--max-temp")] = False,
    camera: options.Camera = None,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Lift the named limits, or all of them. The board's default for heat stays."""
    flags = zip(Budget.__struct_fields__, (power, latency, deadline, max_temp), strict=True)
    named = [field for field, given in flags if given]
    changes: Changes = dict.fromkeys(named or Budget.__struct_fields__)
    _show_budget(_ask(changes, pid, camera, options.board(host, ssh_config, prefix)))


def status(
    json: options.Json = False,
    camera: options.Camera = None,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Show what the running loop sees and spends, and which budget rules."""
    found = _ask({}, pid, camera, options.board(host, ssh_config, prefix))
    if camera:
        found.cameras = [check_camera(found, camera)]
    if json:
        output.say_json(found)
    else:
        for line in status_text.in_full(found):
            output.say(line)
