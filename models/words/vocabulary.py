"""From the names of classes to the phrases that the text tower reads. Needs no torch."""

import re
from collections.abc import Sequence

from foveate.edge.errors import FoveateError
from foveate.edge.records import NONE, UNCERTAIN
from foveate.edge.tracking.visits import EMPTY_LABELS

MOST_CLASSES, LONGEST_NAME = 1000, 100
TEMPLATES = ("a photo of {}.", "a blurry surveillance camera picture of {}.")
# The image tower sees the place too. Were places only among the background phrases, a man beside
# shelves would be shelves, so each class is also offered in each of these.
PLACES = ("indoors", "on a street", "in a forest at night", "in a garden")
PLACED = ("a person", "a car", "a dog", "a bird")  # from which a place's direction is measured
COMMON = (
    "person", "bicycle", "car", "truck", "bus", "motorcycle", "cat", "dog", "bird", "other animal",
)  # fmt: skip
_WILDLIFE = (
    "a wild animal", "a deer", "a fox", "a squirrel", "a rabbit", "a raccoon", "a wild boar",
    "a bear", "a rodent", "a horse", "a cow", "a sheep", "a monkey", "a lizard",
)  # fmt: skip
_PEOPLE = ("a person", "a man", "a woman", "a child", "a pedestrian walking", "people walking")
_CARS = ("a car", "an SUV", "the roof of a car")
_TRUCKS = ("a truck", "a pickup truck", "a van")
# A word that covers many different looks is several phrases.
SYNONYMS = {
    "person": _PEOPLE,
    "people": _PEOPLE,
    "human": _PEOPLE,
    "bicycle": ("a bicycle", "a cyclist riding a bicycle"),
    "motorcycle": ("a motorcycle", "a motor scooter"),
    "car": _CARS,
    "truck": _TRUCKS,
    "cat": ("a cat", "a tabby cat"),
    "dog": ("a dog", "a puppy", "a spaniel", "a shepherd dog"),
    "bird": ("a bird", "a songbird"),
    "vehicle": (*_CARS, *_TRUCKS, "a bus", "a motorcycle"),
    "animal": (*_WILDLIFE, "a cat", "a dog", "a bird"),
    "other animal": _WILDLIFE,
}
# A class is of the kind that has the phrase nearest to it. Doubt within a kind takes its name.
KINDS = {
    "person": (*_PEOPLE, "a worker", "a bicycle"),
    "vehicle": (*SYNONYMS["vehicle"], "a vehicle", "a tractor"),
    "animal": (*SYNONYMS["animal"], "an animal", "a songbird"),
}
# What else of a kind may come by. Those that no class stands for make a picture unfamiliar.
STRANGERS = {
    "vehicle": ("a car", "a truck", "a van", "a bus", "a motorcycle"),
    "animal": (*_WILDLIFE[1:], "a cat", "a dog", "a bird"),
}
THINGS = (
    "a box", "a bag", "a bottle", "a tool", "a machine", "a plant", "food", "a toy", "a door",
    "furniture", "a sign", "a boat", "an aircraft", "smoke", "an object",
)  # fmt: skip
BACKGROUND = (
    "leaves", "tree branches", "trees", "bushes", "grass", "flowers", "a forest floor", "the sky",
    "clouds", "water", "snow", "rain", "gravel", "an empty road", "asphalt with road markings",
    "a guard rail", "a fence", "an empty pavement", "a shadow on the ground", "a wall", "a door",
    "a window", "a building", "an empty room", "furniture", "shelves", "a floor", "a pole",
    "a flag", "a light glare", "a dark empty scene", "a timestamp with digits", "a blurry texture",
    "a spider web", "a cluster of leaves on a twig", "dry brown leaves", "a blurry post", "stones",
)  # fmt: skip


def class_names(classes: str | Sequence[str]) -> list[str]:
    """The labels of a model: the user's own, without repeats, and `none` last."""
    given = re.split(r"[,;\n\uff0c]", classes) if isinstance(classes, str) else classes
    names: dict[str, str] = {}
    for name in filter(None, (" ".join(text.split()) for text in given)):
        if len(name) > LONGEST_NAME:
            raise FoveateError(
                f"A class's name may have {LONGEST_NAME} characters. Put commas between classes."
            )
        if name.casefold() == UNCERTAIN:
            raise FoveateError(
                f"{name!r} cannot be a class: it is what a doubtful visit is called."
            )
        if name.casefold() not in EMPTY_LABELS:
            names.setdefault(name.casefold(), name)
    if not 0 < len(names) <= MOST_CLASSES:
        raise FoveateError(
            f'Name 1 to {MOST_CLASSES} classes besides `none`, as in --classes "person, fox".'
        )
    return [*names.values(), NONE]


def phrases_for(name: str) -> tuple[str, ...]:
    words = re.sub(r"^(an?|the) ", "", name.casefold().replace("_", " "))
    return SYNONYMS.get(words) or (f"{'an' if words[:1] in 'aeiou' else 'a'} {words}",)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.casefold())}


def unclaimed(phrases: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Those that no class is named after: to someone who watches a door, it is no background."""
    subjects = {re.split(r"[\s_]+", name.casefold())[-1].removesuffix("s") for name in labels}
    return [phrase for phrase in phrases if subjects.isdisjoint(_stems(phrase))]
