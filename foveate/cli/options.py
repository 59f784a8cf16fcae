"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

BUDGETS, BOARD = "Budgets", "Reaching a board"

Bundle = Annotated[
    str, Argument(metavar="BUNDLE", help="A bundle's folder, `default` or `common`.")
]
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
