"""Classes in words, with the real image-text model. It is downloaded once."""

import json

import pytest
from skimage import data
from synthetic import write_video

import foveate
from foveate import FoveateError, api
from foveate.edge.images import read_image
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.sources.video import Video
from foveate.models.backend import torch_recognizer
from foveate.models.words import vocabulary
from foveate.models.words.building import from_words

CLIPS = "fall", "office", "pedestrian", "traffic"


@pytest.mark.parametrize(
    "typed", ["fox, delivery van", " fox;\r\ndelivery  van, FOX,,None", ["fox", "delivery van"]]
)
def test_names_as_people_type_them(typed):
    assert vocabulary.class_names(typed) == ["fox", "delivery van", "none"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": " , none"}, "Name 1 to 1000"),
        ({"classes": "x" * 200}, "Put commas"),
        ({"classes": "Uncertain"}, "cannot be a class"),
        ({"classes": "fox", "teacher": "resnet50"}, "--teacher does not go with"),
        ({"classes": "fox", "images": "gone.mp4"}, "does not exist"),
    ],
)
def test_a_wrong_request_is_refused_before_any_work(tmp_path, options, words):
    with pytest.raises(FoveateError, match=words):
        foveate.distill(out=tmp_path / "yard", **options)
    assert not any(tmp_path.iterdir())


def test_a_class_is_never_also_a_background_phrase():
    kept = vocabulary.unclaimed(vocabulary.BACKGROUND, ["open door", "Flower"])
    assert set(vocabulary.BACKGROUND) - set(kept) == {"a door", "flowers"}


def test_common_names_what_it_knows_and_nothing_else():
    common = foveate.load("common")
    assert common.labels == [*vocabulary.COMMON, "none"]
    assert [common.labels[n] for n in common.groups["vehicle"]] == [
        "car",
        "truck",
        "bus",
        "motorcycle",
    ]
    pictures = data.chelsea(), data.astronaut(), data.grass()[..., None].repeat(3, 2)
    assert [common.classify(picture).label for picture in pictures] == ["cat", "person", "none"]
    assert set(common.precisions.values()) == {"int8-dynamic"}


def test_an_animal_that_was_not_named_is_uncertain():
    deer = torch_recognizer(from_words("deer, sparrow"), TauTable(0.75, [], ""))
    cat = deer.classify(data.chelsea())
    assert cat.state == "uncertain" and cat.familiarity < 0.5
    assert foveate.load("common").classify(data.chelsea()).familiarity == pytest.approx(1)


def test_common_finds_the_passes_of_real_cameras(shared):
    found = [foveate.evaluate("common", shared / "cameras" / f"{clip}.mp4") for clip in CLIPS]
    assert sum(one.found for one in found) >= 23 and sum(len(one.extra) for one in found) <= 3


def test_footage_teaches_the_glance_a_site_in_the_users_own_words(cli, shared, tmp_path):
    frames = [shot.image() for shot in Video(shared / "cameras" / "traffic.mp4")]
    first, second = (write_video(tmp_path / f"{n}.avi", frames[n : n + 785], 30) for n in (0, 785))
    done = cli("distill", first, "--classes", "Car, fox", "--out", tmp_path / "road")
    assert done.returncode == 0 and "model-labelled" in done.stdout, done.stderr
    assert read_image(tmp_path / "road" / "labelled.png").std() > 20
    assert json.loads((tmp_path / "road" / "checkpoint.json").read_text())["foveate_format"] == 2
    (tmp_path / "passes.csv").write_text("frame,kind\n179,car\n318,car\n589,car\n")
    taught = foveate.evaluate(tmp_path / "road", second)
    assert taught.found == 3 and len(taught.visits) >= 15
    assert 2 * taught.fixations < foveate.evaluate("common", second).fixations
    unfamiliar = api.load_any(tmp_path / "road").classify(data.astronaut())
    assert unfamiliar.fixations and unfamiliar.label == "none"
