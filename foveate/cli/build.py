"""`train`, `distill` and `quantize`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from foveate.cli import options, output
from foveate.models.paper_preset.recipes import RECIPES

TUNING = "Rarely needed"
VARIANT_HELP = "Orig, +S, +S+F, +S+D, +S+F+D, Full+EE or +S+EE."
TEACHER_HELP = "A timm classifier's name, or a checkpoint."


def _rare(text: str) -> Any:
    return Option(help=text, rich_help_panel=TUNING, show_default=False)


def train(
    context: Context,
    data: Annotated[Path, Argument(help="Class folders; for distill, any images or video.")],
    out: Annotated[Path, Option(help="The checkpoint's folder.")],
    teacher: Annotated[str | None, Option(help=TEACHER_HELP)] = None,
    preset: Annotated[str, Option(help="edge or paper.")] = "edge",
    variant: Annotated[str | None, Option(help=VARIANT_HELP)] = None,
    epochs: Annotated[int | None, Option(help="Default: 12, or the recipe's.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = 0,
    fine_tune: Annotated[bool | None, _rare("Tune edge's encoders. Default: on a GPU.")] = None,
    recipe: Annotated[str | None, _rare(f"paper's schedule: {', '.join(RECIPES)}.")] = None,
    batch_size: Annotated[int | None, _rare("For end-to-end training, over all GPUs.")] = None,
    glance_encoder: Annotated[str | None, _rare("A timm model's name.")] = None,
    focus_encoder: Annotated[str | None, _rare("A timm model's name.")] = None,
    cache: Annotated[Path | None, _rare("Keep features here, for other runs to reuse.")] = None,
) -> None:
    # One signature serves `train` and `distill`, which differ only in whether labels are read.
    from foveate import api

    report = api.train(
        data,
        out,
        teacher,
        use_labels=context.info_name == "train",
        preset=preset.lower(),
        variant=variant,
        epochs=epochs,
        seed=seed,
        fine_tune=fine_tune,
        recipe=recipe,
        batch_size=batch_size,
        glance_encoder=glance_encoder,
        focus_encoder=focus_encoder,
        cache=cache,
    )
    for line in report.splitlines():
        output.say(line.rstrip())
    if report:
        output.note(f"Saved {out}, with its report and pictures. `foveate quantize` bundles it.")


def quantize(
    checkpoint: Annotated[str, Argument(help="A checkpoint's folder, or `default`.")],
    data: Annotated[Path, Option(help="Images or video like the camera's. Labels are not needed.")],
    out: Annotated[Path, Option(help="The bundle's folder.")],
    target: Annotated[str, Option(help="cpu, pi or jetson.")] = "cpu",
    max_drop: Annotated[float, Option(help="Points of accuracy that it may cost.")] = 1.0,
    json: options.Json = False,
) -> None:
    """Make a bundle: foveate quantize birds --target pi --data photos --out birds.bundle"""
    from foveate import api

    report = api.quantize(checkpoint, data, out, target, max_drop)
    from foveate.calibrate.quantization.report import report_text

    if json:
        output.say_json(report)
    else:
        output.show(report_text(report))
    output.note(f"Saved {out}")
