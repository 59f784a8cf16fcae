"""`run`, and the config file that stands in for its flags."""

import inspect
import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from foveate.cli import options, output
from foveate.edge import units
from foveate.edge.config import as_flags, read_config
from foveate.edge.control.budget import LIMITS, Budget
from foveate.edge.control.channel import Server
from foveate.edge.files import user_path, with_variables

if TYPE_CHECKING:
    from foveate.edge.loop import Loop

SOURCE_HELP = "0, /dev/video0, csi://0, rtsp://..., a GStreamer pipeline, a video or a folder."
SECRET = ("source", "mqtt", "webhook", "token")  # `secrets.expand` fills these in, and hides them
NOT_SETTINGS = ("context", "config")
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def settings_in(config: Path) -> dict[str, Any]:
    """As the text that their flags would be given."""
    defaults = {
        n: p.default for n, p in inspect.signature(run).parameters.items() if n not in NOT_SETTINGS
    }
    switches = {name for name, default in defaults.items() if isinstance(default, bool)}
    return as_flags(config, read_config(config, defaults), switches)


def _take_defaults(context: Context, config: Path | None) -> Path | None:
    settings = settings_in(user_path(config)) if config else {}
    context.default_map = {
        name: with_variables(text) if isinstance(text, str) and name not in SECRET else text
        for name, text in settings.items()
    }
    return config and user_path(config)


def _configured_limits(context: Context, config: Path | None) -> dict[str, Path]:
    origins = {
        f: context.get_parameter_source(n.replace("-", "_")) for n, (f, *_) in LIMITS.items()
    }
    return {f: config for f, by in origins.items() if config and by and by.name == "DEFAULT_MAP"}


def _in(panel: str) -> Any:
    return lambda text, *names, **more: Option(*names, help=text, rich_help_panel=panel, **more)


_camera, _events, _output = map(_in, ("Source", "Events", "Outputs"))


def _serve(camera: "Loop") -> None:
    from foveate.cli.display import Display

    with closing(Server(camera)):
        camera.listen(Display(camera.status))
        for _ in camera:
            pass


def run(
    context: Context,
    bundle: options.Bundle,
    source: Annotated[str, Argument(help=SOURCE_HELP)],
    config: Annotated[
        Path | None,
        Option(callback=_take_defaults, is_eager=True, help="A TOML file with any of these names."),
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
        Option(envvar="STATE_DIRECTORY", help="Keep `budget set` here, across restarts."),
    ] = None,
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
    jsonl: Annotated[str | None, _output("Append each frame's result; - for stdout.")] = None,
    mqtt: Annotated[str | None, _output("Such as mqtt://user:${PASSWORD}@broker/garden.")] = None,
    webhook: Annotated[str | None, _output("Post each event to this URL.")] = None,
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
) -> None:
    """Recognize live, within budgets: foveate run common 0 --power 7W --view"""
    budget, seconds = Budget.parse(power, latency, deadline, max_temp), units.DURATION.parse
    duration_s = None if duration is None else seconds(duration)
    from foveate import api

    shortest_s = None if smoothing is None else seconds(smoothing)
    rules = min_confidence, shortest_s, seconds(gap), tuple(ignore or ()), backdrop, whole_frame
    files = jsonl, events, snapshots, save_uncertain, video, units.SIZE.parse(quota)
    receivers = mqtt, webhook, metrics, view_address if view else None, token
    camera = None
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, signal.default_int_handler)
        camera = api.run(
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
            backend=backend,
            precision=precision,
            state_dir=state_dir,
            configs=_configured_limits(context, config),
            wait=wait,
            framing=api.Framing.parse(size, rotate, roi, mask or ()),
            reporting=api.Reporting(*rules),
            outputs=api.Outputs(*files, *receivers, summary=True),
        )
        _serve(stack.enter_context(camera))
    if camera:
        status = camera.status()
        output.note(f"{status.frames} frames recognized, {status.dropped} dropped.")
        raise Exit(1 if camera.source.unreadable or camera.incomplete else 0)
