"""The command line."""

import os
import sys
import traceback
from typing import Annotated

from typer import Exit, Option, Typer

from foveate.cli import (
    boards,
    build,
    checks,
    control,
    curate,
    live,
    measure,
    output,
    recognize,
    visits,
)
from foveate.edge.errors import FoveateError
from foveate.edge.progress import show_progress
from foveate.edge.secrets import hide

RECOGNIZE, CONTROL, BUILD, MEASURE = "Recognize", "Control a running loop", "Build", "Measure"

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command(rich_help_panel=RECOGNIZE)(recognize.demo)
app.command(rich_help_panel=RECOGNIZE)(recognize.classify)
app.command(rich_help_panel=RECOGNIZE)(live.run)
app.command(rich_help_panel=RECOGNIZE)(visits.visits)
app.command(rich_help_panel=CONTROL)(control.status)
app.add_typer(control.budget, name="budget", rich_help_panel=CONTROL)
app.command(rich_help_panel=RECOGNIZE)(curate.sort)
app.command(rich_help_panel=BUILD)(curate.review)
app.command(rich_help_panel=BUILD)(build.train)
app.command(rich_help_panel=BUILD)(build.distill)
app.command(rich_help_panel=BUILD)(build.quantize)
for command in (
    boards.deploy,
    boards.rollback,
    boards.logs,
    boards.view,
    checks.doctor,
    boards.flash,
    boards.uninstall,
):
    app.command(rich_help_panel="Boards")(command)
app.command(hidden=True)(boards.kit)
app.command(hidden=True)(checks.check)
app.command(hidden=True)(visits.answer_visits)
app.command("eval", rich_help_panel=MEASURE)(measure.evaluate)
app.command(rich_help_panel=MEASURE)(measure.bench)
app.command(rich_help_panel=MEASURE)(measure.plot)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(version("foveate"))
        raise Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Glance-then-fixate image recognition for edge cameras."""
    show_progress()
    # Our own message names a bad file. Read when OpenCV is first imported.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # Idle pool threads spin, which costs more power than they save on pictures this small.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")


def main() -> None:
    try:
        app(prog_name="foveate")
    except FoveateError as error:
        output.note(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        output.note(
            f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}"
        )
        sys.exit(1)
    except Exception:
        sys.exit(hide(traceback.format_exc()))
