"""`doctor`, and `check` for a board's installer."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from foveate.cli import live, options, output
from foveate.edge.errors import FoveateError
from foveate.edge.files import user_path
from foveate.edge.records import UNNAMED, Finding

MARKS = {"ok": "ok", "warning": "WARN", "fault": "FAIL"}


def _here(bundle: str | None, sources: dict[str, str]) -> Iterable[Finding]:
    from foveate import library
    from foveate.edge.doctor import examine

    return examine(library.bundle_folder(bundle) if bundle else None, sources)


def _sources_in(config: Path) -> dict[str, str]:
    flags, cameras = live.config_in(user_path(config))
    tables = cameras or {str(flags.get("name") or UNNAMED): flags}
    return {name: str(table["source"]) for name, table in tables.items() if table.get("source")}


def doctor(
    bundle: Annotated[
        str | None,
        Option(envvar="FOVEATE_BUNDLE", help="Check and time it. On a board: the deployed one."),
    ] = None,
    source: Annotated[str | None, Option(help="The camera to try.")] = None,
    config: Annotated[Path | None, Option(help="Try the cameras of this config.")] = None,
    json: options.Json = False,
    host: options.Host = None,
    ssh_config: options.SshConfig = None,
    prefix: options.Prefix = None,
) -> None:
    """Check and time a board, with a fix for each fault: foveate doctor --host jetson@host"""
    if config and (source or host):
        raise FoveateError("--config goes with neither --source nor --host.")
    if host is None:
        findings = _here(
            bundle, _sources_in(config) if config else {UNNAMED: source} if source else {}
        )
    else:
        from foveate.firmware_scripts import remote, ssh

        findings = remote.examine(ssh.Host(host, ssh_config, prefix), bundle, source)
    failed = False
    for finding in findings:
        failed |= finding.level == "fault"
        if json:
            output.say_json(finding)
        else:
            output.say(f"{MARKS[finding.level]:5}{finding.name:14} {finding.found}")
            if finding.fix:
                output.say(f"{'':20}Fix: {finding.fix}")
    raise Exit(failed)


def check(bundle: Path, backend: options.Backend = "auto") -> None:
    """Builds a bundle's engines, replays its reference inputs and times its steps."""
    from foveate import api
    from foveate.edge.doctor import timing

    recognizer = api.load(bundle, backend=backend)
    output.say(f"{recognizer.description} {timing(recognizer)}")
