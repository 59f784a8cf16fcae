"""`run` and `plot`."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from foveate.cli import options, output, status_text
from foveate.edge import units
from foveate.edge.control.budget import Budget
from foveate.edge.errors import FoveateError
from foveate.edge.progress import printable
from foveate.edge.records import FrameResult, Status

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

STATUS_EVERY_S = 0.5
SETTLED_FRAMES = 10  # before a budget is called impossible


def _writer(jsonl: str | None, stack: ExitStack) -> Callable[[FrameResult], object]:
    if jsonl == "-":
        return output.say_json
    if jsonl:
        Path(jsonl).parent.mkdir(parents=True, exist_ok=True)
        file = stack.enter_context(Path(jsonl).open("ab", buffering=0))  # noqa: SIM115
        return lambda result: file.write(output.json_line(result))
    last_label = None

    def say_changes(result: FrameResult) -> None:
        nonlocal last_label
        if result.label != last_label:
            output.say(f"frame {result.frame}: {result.label} {result.confidence:.0%}")
        last_label = result.label

    return say_changes


def _display(stack: ExitStack) -> Callable[[Status], None]:
    """A live line on a terminal. An impossible budget is reported anywhere, once."""
    reported: set[tuple[str, Budget]] = set()
    live = None
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live

        # Results are only routed above the line where they share its terminal.
        shared = sys.stdout.isatty()
        console = Console(stderr=True, markup=False, highlight=False)
        live = stack.enter_context(
            Live(console=console, auto_refresh=False, redirect_stdout=shared)
        )

    def show(status: Status) -> None:
        if live:
            live.update(printable(status_text.one_line(status)), refresh=True)
        for name, warning in status_text.impossible(status).items():
            if status.frames >= SETTLED_FRAMES and (name, status.budget) not in reported:
                reported.add((name, status.budget))
                output.note(warning)

    return show


def _serve(camera: "Loop", jsonl: str | None) -> None:
    from foveate.edge.control.channel import Changes, Server

    def answer(changes: Changes) -> Status:
        if changes:
            camera.change_budget(changes)
        return camera.status()

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        write = _writer(jsonl, stack)
        stack.enter_context(closing(Server(answer)))
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        show, shown = _display(stack), 0.0
        for result in camera:
            write(result)
            if abs(result.time - shown) >= STATUS_EVERY_S:
                show(camera.status())
                shown = result.time


def run(
    bundle: options.Bundle,
    source: Annotated[str, Argument(help="A video, a folder of images, or a camera such as 0.")],
    power: options.Power = None,
    latency: options.Latency = None,
    deadline: options.Deadline = None,
    max_temp: options.MaxTemp = None,
    tau: Annotated[float | None, Option(help="A fixed tau, which only a budget lowers.")] = None,
    fps: Annotated[float | None, Option(help="Frames a second. A folder's default: 10.")] = None,
    loop: Annotated[
        bool, Option("--loop", help="Start a file or folder again at its end.")
    ] = False,
    every_frame: Annotated[
        bool, Option("--every-frame", help="Drop no frame of a file, and do not wait for any.")
    ] = False,
    reuse: Annotated[bool, Option(help="Keep the answer while the scene is unchanged.")] = True,
    duration: Annotated[str | None, Option(help="Stop after this long, such as 60s.")] = None,
    jsonl: Annotated[
        str | None, Option(help="Append each result to this file; - for stdout.")
    ] = None,
    threads: options.Threads = 1,
    state_dir: Annotated[
        Path | None,
        Option(envvar="STATE_DIRECTORY", help="Keep `budget set` here, across restarts."),
    ] = None,
) -> None:
    """Recognize live, within budgets: foveate run default 0 --power 7W"""
    budget = Budget.parse(power, latency, deadline, max_temp)
    duration_s = None if duration is None else units.DURATION.parse(duration)
    if jsonl and Path(jsonl).resolve() == Path(source).resolve():
        raise FoveateError(f"--jsonl would write into the source, {source}.")
    from foveate import api

    with api.run(
        bundle,
        source,
        budget,
        tau=tau,
        fps=fps,
        loop=loop,
        every_frame=every_frame,
        reuse=reuse,
        duration_s=duration_s,
        threads=threads,
        state_dir=state_dir,
    ) as camera:
        _serve(camera, jsonl)
        status = camera.status()
    output.note(f"{status.frames} frames recognized, {status.dropped} dropped.")
    if camera.source.unreadable:
        raise Exit(1)


def plot(
    jsonl: Annotated[Path, Argument(help="What `run --jsonl` wrote.")],
    out: Annotated[Path, Option(help="The picture to write.")],
) -> None:
    """Plot a run's budgets, power, latency, tau and fixations over time."""
    from foveate import library

    library.require_train_extra("Plotting")
    from foveate.calibrate import plots

    plots.check_path(out)
    plots.plot_run(jsonl, out)
