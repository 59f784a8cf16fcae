"""`doctor`, and `check` for a board's installer."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from foveate.cli import options, output
from foveate.edge.records import Finding

MARKS = {"ok": "ok", "warning": "WARN", "fault": "FAIL"}


def _here(bundle: str | None, source: str | None) -> Iterable[Finding]:
    from foveate import library
    from foveate.edge.doctor import examine

    return examine(library.bundle_folder(bundle) if bundle else None, source)


def doctor(
    bundle: Annotated[
        str | None,
        Option(envvar="FOVEATE_BUNDLE", help="Check and time it. On a board: the deployed one."),
    ] = None,
    source: Annotated[str | None, Option(help="The camera to try.")] = None,
    json: options.Json = False,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Check and time a board, with a fix for each fault: foveate doctor --host jetson@host"""
    if host is None:
        findings = _here(bundle, source)
    else:
        from foveate.firmware_scripts import remote, ssh

        findings = remote.examine(ssh.Host(host, ssh_config, prefix), bundle, source)
    failed = False
    for finding in findings:
        failed |= finding.level == "fault"
        if json:
            output.say_json(finding)
        else:
            output.say(f"{MARKS[finding.level]:5}{finding.name:15}{finding.found}")
            if finding.fix:
                output.say(f"{'':20}Fix: {finding.fix}")
    raise Exit(failed)


def check(bundle: Path, backend: options.Backend = "auto") -> None:
    """Builds a bundle's engines, replays its reference inputs and times its steps."""
    from foveate import api
    from foveate.edge.doctor import timing

    recognizer = api.load(bundle, backend=backend)
    output.say(f"{recognizer.description} {timing(recognizer)}")
