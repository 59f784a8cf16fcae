"""Turns `run`'s flags, and the config file that stands in for them, into a camera loop."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Context

from foveate.edge import secrets, units
from foveate.edge.config import EACH_CAMERAS, ONE_CAMERAS, Config, Flags, about_camera, read_config
from foveate.edge.control.budget import LIMITS, Budget
from foveate.edge.errors import FoveateError
from foveate.edge.files import real_path, user_path, with_variables
from foveate.edge.history.database import default_file

if TYPE_CHECKING:
    from foveate.api import CameraSettings, Outputs
    from foveate.edge.loop import Loop

# `secrets.expand` fills these in, and hides them.
SECRET = ("source", "motion_source", "mqtt", "webhook", "arrival_webhook", "notify", "token")
NOT_SETTINGS = ("context", "config")
CAMERAS = "foveate.cameras"  # in the context's `meta`
Values = Mapping[str, Any]


def defaults_of(command: Callable) -> dict[str, Any]:
    parameters = inspect.signature(command).parameters
    return {name: one.default for name, one in parameters.items() if name not in NOT_SETTINGS}


def config_for(command: Callable, path: Path) -> Config:
    defaults = defaults_of(command)
    return read_config(
        path, defaults, [n for n, usual in defaults.items() if isinstance(usual, bool)]
    )


def _filled(flags: Flags) -> Flags:
    return {
        name: with_variables(text) if isinstance(text, str) and name not in SECRET else text
        for name, text in flags.items()
    }


def take_config(context: Context, config: Config) -> None:
    context.default_map = {n: text for n, text in _filled(config.flags).items() if text is not None}
    context.meta[CAMERAS] = config.cameras


def _comes_from(context: Context, name: str, origin: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == origin


def _values_of(context: Context, table: Flags, defaults: Values) -> Values:
    """A flag on the command line wins. BUNDLE does not, since a board always gives one."""
    values, table = dict(context.params), _filled(table)
    for flag in context.command.params:
        name = flag.name or ""
        if name in table and (name == "bundle" or not _comes_from(context, name, "COMMANDLINE")):
            try:
                is_off = table[name] is None
                values[name] = (
                    defaults[name] if is_off else flag.process_value(context, table[name])
                )
            except BadParameter as error:
                raise FoveateError(f"{name.replace('_', '-')}: {error.message}") from None
    return values


def _cooldown_s(text: str) -> float:
    return 0 if text.strip().lower() in ("0", "0s") else units.DURATION.parse(text)


def _outputs(values: Values, history: Path | bool) -> "Outputs":
    from foveate.api import Outputs

    as_named = {name: values[name] for name in Outputs.__dataclass_fields__ if name in values}
    converted: dict[str, Any] = {
        "quota_mb": units.SIZE.parse(values["quota"]),
        "view": values["view_address"] if values["view"] else None,
        "history": history,
        "notify": tuple(values["notify"] or ()),
        "notify_labels": tuple(values["notify_label"] or ()),
        "notify_cooldown_s": _cooldown_s(values["notify_cooldown"]),
    }
    return Outputs(**as_named | converted, summary=True)


def _camera(values: Values, history: Path | bool) -> "CameraSettings":
    from foveate.api import CameraSettings, Framing, Reporting

    if not values["bundle"]:
        raise BadParameter("Give a BUNDLE, as in: foveate run common 0")
    seconds, ignored = units.DURATION.parse, tuple(values["ignore"] or ())
    shortest_s = None if values["smoothing"] is None else seconds(values["smoothing"])
    rules = values["min_confidence"], shortest_s, seconds(values["gap"]), ignored
    return CameraSettings(
        values["source"],
        values["bundle"],
        **{name: values[name] for name in ("tau", "fps", "loop", "every_frame", "reuse", "wait")},
        motion_source=values["motion_source"],
        hardware_decoder=values["hardware_decoder"],
        framing=Framing.parse(
            values["size"], values["rotate"], values["roi"], values["mask"] or ()
        ),
        reporting=Reporting(*rules, values["backdrop"], values["whole_frame"]),
        outputs=_outputs(values, history),
    )


def _history(values: Values) -> Path | bool:
    """Without a state folder, there is one for each config, name or camera, and one for files."""
    from foveate.edge.sources.opening import local_path

    if not values["history"] or values["history_file"] or values["state_dir"]:
        return values["history"] and (values["history_file"] or True)
    if values["config"] or values["name"]:
        config = values["config"] and real_path(values["config"])
        return default_file(f"{config} {values['name']}")
    path = local_path(values["source"])
    is_file = path and not path.is_char_device()
    return default_file("files" if is_file else secrets.without_secrets(values["source"]))


def open_loop(context: Context, defaults: Values) -> "Loop":
    values, tables = context.params, context.meta.get(CAMERAS, {})
    budget = Budget.parse(*(values[name.replace("-", "_")] for name in LIMITS))
    duration_s = None if values["duration"] is None else units.DURATION.parse(values["duration"])
    if tables and any(map(values.get, ONE_CAMERAS)):
        raise FoveateError(
            "The config has [cameras] tables, so give no SOURCE, --motion-source or --name."
        )
    if not (tables or values["source"]):
        raise BadParameter("Give a BUNDLE and a SOURCE, as in: foveate run common 0")
    from foveate import api

    history, cameras = _history(values), {}
    for name, table in (tables or {values["name"]: {}}).items():
        with about_camera(name if tables else None):
            cameras[name] = _camera(_values_of(context, table, defaults), history)
    configs = {
        field: user_path(values["config"])
        for name, (field, *_) in LIMITS.items()
        if _comes_from(context, name.replace("-", "_"), "DEFAULT_MAP")
    }
    return api.run(
        values["bundle"] or "",
        cameras.get(None, cameras),
        budget,
        duration_s=duration_s,
        **{name: values[name] for name in ("threads", "backend", "precision", "state_dir")},
        configs=configs,
        outputs=_outputs(values | {name: defaults[name] for name in EACH_CAMERAS}, history),
    )
