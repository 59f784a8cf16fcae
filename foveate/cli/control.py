"""`budget` and `status`, which talk to a running loop."""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option, Typer

from foveate.cli import options, output, status_text
from foveate.edge.control.budget import Budget
from foveate.edge.control.channel import Changes, ask
from foveate.edge.errors import FoveateError
from foveate.edge.records import Status

budget = Typer(help="Set, show or clear the running loop's budgets.", no_args_is_help=True)


def _ask(
    changes: Changes, pid: int | None, host: str | None, ssh_config: Path | None, prefix: str | None
) -> Status:
    if host is None:
        if ssh_config or prefix:
            raise FoveateError("--ssh-config and --prefix go with --host.")
        return ask(changes, pid)[0]
    from foveate.firmware_scripts import remote, ssh

    return remote.ask(ssh.Host(host, ssh_config, prefix), changes)[0]


def _show_budget(found: Status) -> None:
    output.say(f"Budget: {found.budget}")
    for line in status_text.advice(found):
        output.note(line)


@budget.command("set")
def set_limits(
    power: options.Power = None,
    latency: options.Latency = None,
    deadline: options.Deadline = None,
    max_temp: options.MaxTemp = None,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Change the given limits, and keep the others: foveate budget set --power 5W"""
    if not (changes := msgspec.to_builtins(Budget.parse(power, latency, deadline, max_temp))):
        raise FoveateError("Give a limit: --power, --latency, --deadline or --max-temp.")
    _show_budget(_ask(changes, pid, host, ssh_config, prefix))


@budget.command()
def show(
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Show the limits."""
    _show_budget(_ask({}, pid, host, ssh_config, prefix))


@budget.command()
def clear(
    power: Annotated[bool, Option("--power")] = False,
    latency: Annotated[bool, Option("--latency")] = False,
    deadline: Annotated[bool, Option("--deadline")] = False,
    max_temp: Annotated[bool, Option("--max-temp")] = False,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Lift the named limits, or all of them. The board's default for heat stays."""
    flags = zip(Budget.__struct_fields__, (power, latency, deadline, max_temp), strict=True)
    named = [field for field, given in flags if given]
    changes: Changes = dict.fromkeys(named or Budget.__struct_fields__)
    _show_budget(_ask(changes, pid, host, ssh_config, prefix))


def status(
    json: options.Json = False,
    pid: options.Pid = None,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Show what the running loop sees and spends, and which budget rules."""
    found = _ask({}, pid, host, ssh_config, prefix)
    if json:
        output.say_json(found)
    else:
        for line in status_text.in_full(found):
            output.say(line)
