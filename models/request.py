"""What a user asks of a training run. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path

from foveate.edge.errors import FoveateError
from foveate.models.paper_preset.recipes import recipe_named
from foveate.models.spec import DESCRIPTION, Switches, switches_named

SUBFOLDERS = ("classes", "sites")
USUAL_VARIANTS = {"edge": "+S+EE", "paper": "Full+EE"}


def check_seed(seed: int) -> int:
    if not 0 <= seed < 2**32:
        raise FoveateError(f"--seed must be between 0 and {2**32 - 1}.")
    return seed


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    preset: str = "edge"
    variant: str | None = None
    epochs: int | None = None
    teacher: str | None = None  # a timm classifier's name, or a checkpoint's folder
    use_labels: bool = True
    seed: int = 0
    fine_tune: bool | None = None  # None: where there is a GPU
    recipe: str | None = None
    batch_size: int | None = None
    glance_encoder: str | None = None
    focus_encoder: str | None = None
    boxes: Path | None = None  # a YOLO, COCO or CSV file, or a folder with such files
    subfolders: str | None = None  # what a class folder's subfolders are: "classes" or "sites"
    cache: Path | None = None  # kept afterwards, unlike the default beside `out`
    earlier: Path | None = None  # the checkpoint to refit, if not the one at `out`
    afresh: bool = False  # train everything, even where a refit would do

    def __post_init__(self) -> None:
        if self.preset not in USUAL_VARIANTS:
            raise FoveateError(f"There is no preset {self.preset!r}. Choose edge or paper.")
        _ = self.switches, self.recipe and recipe_named(self.recipe)
        for name, count in (("--epochs", self.epochs), ("--batch-size", self.batch_size)):
            if count is not None and count < 1:
                raise FoveateError(f"{name} must be at least 1, not {count}.")
        check_seed(self.seed)
        if self.preset == "edge" and self.recipe:
            raise FoveateError("--recipe belongs to --preset paper.")
        if self.preset == "paper" and (self.glance_encoder or self.fine_tune is not None):
            raise FoveateError("--glance-encoder and --fine-tune belong to --preset edge.")
        if self.subfolders not in (None, *SUBFOLDERS):
            raise FoveateError(
                f"--subfolders is {' or '.join(SUBFOLDERS)}, not {self.subfolders!r}."
            )
        if not self.use_labels and (self.boxes or self.subfolders):
            raise FoveateError("--boxes and --subfolders go with labels.")
        if self.earlier and self.afresh:
            raise FoveateError("--from does not go with --afresh.")
        if self.earlier and not Path(self.earlier, DESCRIPTION).is_file():
            raise FoveateError(f"{self.earlier} is not a checkpoint: it has no {DESCRIPTION}.")
        if not (self.use_labels or self.teacher):
            raise FoveateError("Training without labels needs a teacher.")

    @property
    def switches(self) -> Switches:
        return switches_named(self.variant or USUAL_VARIANTS[self.preset])

    @property
    def method(self) -> str:
        """The options that a refit must share with the training before it."""
        encoders = self.glance_encoder, self.focus_encoder
        return repr((self.preset, self.switches, self.epochs, self.seed, encoders))

    @property
    def work_folder(self) -> Path:
        out = self.out.resolve()
        return self.cache or out.with_name(f".{out.name}.foveate-work")
