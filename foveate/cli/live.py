"""`run`."""

import os
import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from foveate.cli import options, output, run_flags
from foveate.edge.config import Config
from foveate.edge.control.advice import sharing
from foveate.edge.control.channel import Server, other_loops
from foveate.edge.files import user_path
from foveate.edge.service import TURN

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

SOURCE_HELP = "0, /dev/video0, csi://0, rtsp://..., a GStreamer pipeline, a video or a folder."
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def config_in(path: Path) -> Config:
    return run_flags.config_for(run, path)


def _take_config(context: Context, path: Path | None) -> Path | None:
    if path := path and user_path(path):
        run_flags.take_config(context, config_in(path))
    return path


def _in(panel: str) -> Any:
    return lambda text, *names, **more: Option(*names, help=text, rich_help_panel=panel, **more)


_camera, _events, _output, _receiver = map(_in, ("Source", "Events", "Outputs", "Receivers"))


def _serve(loop: "Loop") -> None:
    from foveate.cli.display import Display

    with closing(Server(loop)):
        # On a board, the release before may still be on its way out.
        if TURN not in os.environ and (others := other_loops(os.getpid())):
            output.note(sharing(others))
        loop.listen(Display(loop.status))
        for _ in loop.events():
            pass


def run(
    context: Context,
    bundle: Annotated[str | None, Argument(metavar="BUNDLE", help=options.BUNDLE_HELP)] = None,
    source: Annotated[str | None, Argument(metavar="SOURCE", help=SOURCE_HELP)] = None,
    config: Annotated[
        Path | None,
        Option(callback=_take_config, is_eager=True, help="A TOML file: these names, and cameras."),
    ] = None,
    power: options.Power = None,
    latency: options.Latency = None,
    deadline: options.Deadline = None,
    max_temp: options.MaxTemp = None,
    tau: Annotated[float | None, Option(help="A fixed tau, which only a budget lowers.")] = None,
    reuse: Annotated[bool, Option(help="Keep the answer while the scene is unchanged.")] = True,
    duration: Annotated[str | None, Option(help="Stop after this long, such as 60s.")] = None,
    threads: options.Threads = 1,
    backend: options.Backend = "auto",
    precision: options.Precision = None,
    state_dir: Annotated[
        Path | None,
        Option(envvar="STATE_DIRECTORY", help="Keep `budget set` and the history here."),
    ] = None,
    name: Annotated[str | None, _camera("The camera's name, in events and topics.")] = None,
    motion_source: Annotated[
        str | None, _camera("The same camera's small stream. SOURCE is then decoded on demand.")
    ] = None,
    hardware_decoder: Annotated[bool, _camera("On a Jetson, use it for RTSP.")] = True,
    fps: Annotated[
        float | None, _camera("At most this many frames a second. Pictures: 10.")
    ] = None,
    size: Annotated[str | None, _camera("Such as 1280x720.")] = None,
    rotate: Annotated[int, _camera("Clockwise: 90, 180 or 270.")] = 0,
    roi: Annotated[str | None, _camera("Look only at x0,y0,x1,y1, in pixels.")] = None,
    mask: Annotated[list[str] | None, _camera("Ignore x0,y0,x1,y1; repeatable.")] = None,
    wait: Annotated[bool, _camera("Wait for a camera that is not there yet.", "--wait")] = False,
    loop: Annotated[bool, _camera("Start a file or folder again at its end.", "--loop")] = False,
    every_frame: Annotated[
        bool, _camera("Drop no frame of a file, and wait for none.", "--every-frame")
    ] = False,
    min_confidence: Annotated[float, _events("Under this, the state is `uncertain`.")] = 0.6,
    smoothing: Annotated[
        str | None, _events("The shortest visit. Default: 0.25s; 1s for a whole frame.")
    ] = None,
    gap: Annotated[str, _events("An absence that ends a visit.")] = "2s",
    ignore: Annotated[list[str] | None, _events("A label that means `none`; repeatable.")] = None,
    whole_frame: Annotated[
        bool, _events("Name the scene, not the objects in it.", "--whole-frame")
    ] = False,
    backdrop: Annotated[bool, _events("--no-backdrop is --whole-frame.", hidden=True)] = True,
    events: Annotated[str | None, _output("Append each event to this file; - for stdout.")] = None,
    arrivals: Annotated[str | None, _output("Append a line as soon as an object is named.")] = None,
    jsonl: Annotated[str | None, _output("Append each frame's result; - for stdout.")] = None,
    history: Annotated[bool, _output("Keep visits and their pictures, for `visits`.")] = True,
    history_file: Annotated[Path | None, _output("Where, if not in the state folder.")] = None,
    snapshots: Annotated[Path | None, _output("A folder for each visit's best frame.")] = None,
    save_uncertain: Annotated[Path | None, _output("A folder for frames to train on.")] = None,
    video: Annotated[Path | None, _output("Record an annotated .mp4, .mkv or .avi.")] = None,
    quota: Annotated[str, _output("The most that each file or folder may hold.")] = "1GB",
    metrics: Annotated[str | None, _output("Serve Prometheus metrics on [HOST:]PORT.")] = None,
    view: Annotated[bool, _output("Serve the live view.", "--view")] = False,
    view_address: Annotated[str, _output("Its [HOST:]PORT.")] = "127.0.0.1:8471",
    token: Annotated[
        str | None,
        _output(
            "For the view and metrics. The view can make its own.",
            envvar="FOVEATE_TOKEN",
            show_default=False,
        ),
    ] = None,
    mqtt: Annotated[str | None, _receiver("Such as mqtt://user:${PASSWORD}@broker/garden.")] = None,
    mqtt_ca: Annotated[Path | None, _receiver("The certificate that signed the broker's.")] = None,
    mqtt_commands: Annotated[
        bool, _receiver("Let the broker set the power budget.", "--mqtt-commands")
    ] = False,
    home_assistant: Annotated[
        bool, _receiver("Appear in Home Assistant, with pictures.", "--home-assistant")
    ] = False,
    discovery_prefix: Annotated[str, _receiver("Home Assistant's.")] = "homeassistant",
    webhook: Annotated[str | None, _receiver("Post each event to this URL.")] = None,
    arrival_webhook: Annotated[str | None, _receiver("Post each arrival to this URL.")] = None,
    notify: Annotated[
        list[str] | None, _receiver("An Apprise URL, such as tgram://TOKEN/CHAT; repeatable.")
    ] = None,
    notify_label: Annotated[list[str] | None, _receiver("Only of this label; repeatable.")] = None,
    notify_cooldown: Annotated[str, _receiver("For each camera and label.")] = "60s",
) -> None:
    """Recognize live, within budgets: foveate run common 0 --power 7W --view"""
    running = None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, signal.default_int_handler)
        running = run_flags.open_loop(context, run_flags.defaults_of(run))
        _serve(stack.enter_context(running))
    if running:
        status = running.status()
        output.note(f"{status.frames} frames recognized, {status.dropped} dropped.")
        is_damaged = any(camera.source.unreadable for camera in running.cameras)
        raise Exit(1 if is_damaged or running.incomplete else 0)
