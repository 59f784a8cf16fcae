"""`train`, `distill` and `quantize`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from foveate.cli import options, output
from foveate.edge.files import user_path
from foveate.models.paper_preset.recipes import RECIPES

TUNING = "Rarely needed"
VARIANT_HELP = "Orig, +S, +S+F, +S+D, +S+F+D, Full+EE or +S+EE."
TEACHER_HELP = "A timm classifier's name, or a checkpoint."


def _rare(text: str) -> Any:
    return Option(help=text, rich_help_panel=TUNING, show_default=False)


Out = Annotated[Path, Option(help="The checkpoint's folder.")]
Teacher = Annotated[str | None, Option(help=TEACHER_HELP)]
Preset = Annotated[str | None, Option(help="edge or paper. Default: edge.")]
Variant = Annotated[str | None, Option(help=VARIANT_HELP)]
Epochs = Annotated[int | None, Option(help="Default: 12, or the recipe's.")]
Seed = Annotated[int, Option(help="The same seed gives the same model.")]
FineTune = Annotated[bool | None, _rare("Tune edge's encoders. Default: on a GPU.")]
Recipe = Annotated[str | None, _rare(f"paper's schedule: {', '.join(RECIPES)}.")]
BatchSize = Annotated[int | None, _rare("For end-to-end training, over all GPUs.")]
Encoder = Annotated[str | None, _rare("A timm model's name.")]
Cache = Annotated[Path | None, _rare("Keep features here, for other runs to reuse.")]


def _given(context: Context) -> dict[str, Any]:
    """The command's flags, as the keyword arguments of its function."""
    given = {name: value for name, value in context.params.items() if value is not None}
    kinds: dict[str, Any] = {
        "preset": str.lower,
        "subfolders": str.lower,
        "cache": user_path,
        "earlier": user_path,
    }
    return given | {name: kind(given[name]) for name, kind in kinds.items() if name in given}


def _show(report: str, out: Path, runs_as_it_is: bool = False) -> None:
    for line in report.splitlines():
        output.say(line.rstrip())
    if report:
        run = f"foveate run {shlex.quote(str(out))} SOURCE"
        uses = f" `{run}` runs it here. `foveate quantize` bundles it." if runs_as_it_is else ""
        output.note(f"Saved {out}, with its report.{uses}")


def train(
    context: Context,
    data: Annotated[Path, Argument(help="One folder for each class, or an export with boxes.")],
    out: Out,
    boxes: Annotated[
        Path | None, Option(help="Where the subjects are: a YOLO, COCO or CSV file.")
    ] = None,
    subfolders: Annotated[
        str | None, _rare("Whether a class folder's subfolders are `classes` or `sites`.")
    ] = None,
    earlier: Annotated[
        Path | None, Option("--from", help="The checkpoint to refit. Default: the one at --out.")
    ] = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Train everything, even where a refit would do.")
    ] = False,
    teacher: Teacher = None,
    preset: Preset = None,
    variant: Variant = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    fine_tune: FineTune = None,
    recipe: Recipe = None,
    batch_size: BatchSize = None,
    glance_encoder: Encoder = None,
    focus_encoder: Encoder = None,
    cache: Cache = None,
) -> None:
    """Train on class folders: foveate train photos --out birds"""
    from foveate import api

    _show(api.train(**_given(context)), out)


def distill(
    context: Context,
    out: Out,
    images: Annotated[
        Path | None, Argument(metavar="[FOOTAGE]", help="Unlabelled video or images.")
    ] = None,
    classes: Annotated[str | None, Option(help='Their names, such as "person, fox".')] = None,
    teacher: Teacher = None,
    preset: Preset = None,
    variant: Variant = None,
    epochs: Epochs = None,
    seed: Seed = 0,
    fine_tune: FineTune = None,
    recipe: Recipe = None,
    batch_size: BatchSize = None,
    glance_encoder: Encoder = None,
    focus_encoder: Encoder = None,
    cache: Cache = None,
) -> None:
    """Learn without labels: foveate distill --classes "person, fox, delivery van" --out yard"""
    from foveate import api

    _show(api.distill(**_given(context)), out, classes is not None)


def quantize(
    checkpoint: Annotated[str, Argument(help="A checkpoint's folder, `default` or `common`.")],
    out: Annotated[Path, Option(help="The bundle's folder.")],
    data: Annotated[
        Path | None,
        Option(help="Images or video like the camera's. Optional with --classes."),
    ] = None,
    target: Annotated[str, Option(help="cpu, pi or jetson.")] = "cpu",
    max_drop: Annotated[float, Option(help="Points of accuracy that it may cost.")] = 1.0,
    afresh: Annotated[
        bool, Option("--afresh", help="Calibrate again, even if only the classifiers are new.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Make a bundle: foveate quantize birds --target pi --data photos --out birds.bundle"""
    from foveate import api

    report = api.quantize(checkpoint, data, out, target, max_drop, afresh)
    from foveate.calibrate.quantization.report import Report, report_text

    if json:
        output.say_json(report)
    else:
        output.show(report_text(report) if isinstance(report, Report) else report)
    output.note(f"Saved {out}")
