"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from foveate.edge.errors import FoveateError

if TYPE_CHECKING:
    from foveate.firmware_scripts import ssh

BUNDLE_HELP = "A bundle's folder, `default` or `common`."
BUDGETS, BOARD = "Budgets", "Reaching a board"

Bundle = Annotated[str, Argument(metavar="BUNDLE", help=BUNDLE_HELP)]
Tau = Annotated[float | None, Option(help="Stop score, 0 to 1, at which looking ends.")]
Threads = Annotated[int, Option(help="CPU threads for the networks.")]
Backend = Annotated[
    str, Option(help="cpu or tensorrt. auto: TensorRT for a jetson bundle on a Jetson.")
]
Precision = Annotated[
    str | None, Option(help="One of the bundle's, such as fp16. Default: the fastest here.")
]
Json = Annotated[bool, Option("--json", help="Write JSON.")]
Plot = Annotated[Path | None, Option(help="Save accuracy against cost to this picture.")]
Pid = Annotated[int | None, Option(help="Which loop, where several are running.")]
Camera = Annotated[str | None, Option(help="The loop that has this camera.")]
Host = Annotated[str | None, Option(help="A board, as ssh takes it.", rich_help_panel=BOARD)]
SshConfig = Annotated[Path | None, Option(help="In place of ~/.ssh/config.", rich_help_panel=BOARD)]
Prefix = Annotated[
    str | None,
    Option(help="Its folder on the board. Default: /opt/foveate.", rich_help_panel=BOARD),
]
Power = Annotated[str | None, Option(help="Mean power, such as 7W.", rich_help_panel=BUDGETS)]
Latency = Annotated[
    str | None, Option(help="Mean time a frame, such as 33ms.", rich_help_panel=BUDGETS)
]
Deadline = Annotated[
    str | None,
    Option(help="Each frame's time from capture, such as 100ms.", rich_help_panel=BUDGETS),
]
MaxTemp = Annotated[
    str | None,
    Option(help="Such as 80C. Default: 5C under the board's throttling.", rich_help_panel=BUDGETS),
]


def board(host: str | None, ssh_config: Path | None, prefix: str | None) -> "ssh.Host | None":
    if host is None:
        if ssh_config or prefix:
            raise FoveateError("--ssh-config and --prefix go with --host.")
        return None
    from foveate.firmware_scripts import ssh

    return ssh.Host(host, ssh_config, prefix)
