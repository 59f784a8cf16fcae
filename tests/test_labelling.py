"""Boxes and classes, in the layouts that labelling tools export."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from boards import write
from synthetic import site, write_colours

from foveate import FoveateError
from foveate.edge.images import write_image
from foveate.models import dataset, labelling

NAMES = ["jay", "red fox"]
# On pictures of 160x120. Every fourth is empty.
PICTURES = {f"{n}.png": None if n % 4 == 3 else (n % 2, 16 + n, 30, 64 + n, 90) for n in range(12)}
BOXES = {name: box for name, box in PICTURES.items() if box}


def pictures(folder, prefix=""):
    rng = np.random.default_rng(len(str(folder)))
    for name in PICTURES:
        write_image(folder / f"{prefix}{name}", site(rng))


def coco(prefix=""):
    images = [{"id": n, "file_name": prefix + n, "width": 160, "height": 120} for n in PICTURES]
    boxes = [
        {"image_id": name, "category_id": kind + 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for name, (kind, x0, y0, x1, y1) in BOXES.items()
    ]
    kinds = [{"id": number, "name": name} for number, name in enumerate(["animals", *NAMES])]
    return json.dumps({"images": images, "annotations": boxes, "categories": kinds})


def yolo(folder, prefix=""):
    return {
        f"{folder}/{prefix}{name[:-4]}.txt": f"{n} {(x0 + x1) / 320} {(y0 + y1) / 240} .3 .5\r\n\n"
        for name, (n, x0, y0, x1, y1) in BOXES.items()
    }


def table(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def drawn(box):
    if not box:
        return ""
    kind, x0, y0, *_ = box
    shares = {"x": x0 / 1.6, "y": y0 / 1.2, "width": 30, "height": 50, "rotation": 0}
    return json.dumps([shares | {"rectanglelabels": [NAMES[kind]], "original_width": 160}])


UPLOAD = "0a1b2c3d-"
EXPORTS = {
    "Roboflow YOLO": (
        "train/images",
        "",
        {"data.yaml": f"train: ../train/images\nnc: 2\nnames: {NAMES}\n", **yolo("train/labels")},
    ),
    "Ultralytics": (
        "images/train",
        "",
        {"data.yaml": "names:\n  0: jay\n  1: red fox\n", **yolo("labels/train")},
    ),
    "Label Studio YOLO": (
        "images",
        UPLOAD,
        {
            "classes.txt": "jay\r\nred fox\r\n",
            "notes.json": '{"categories": [], "info": {}}',
            **yolo("labels", UPLOAD),
        },
    ),
    "Roboflow COCO": ("train", "", {"train/_annotations.coco.json": coco()}),
    "Label Studio COCO": ("images", UPLOAD, {"result.json": coco(f"images\\{UPLOAD}")}),
    "COCO": (
        "train2017",
        "",
        {
            "annotations/instances_train2017.json": coco(),
            "annotations/captions_train2017.json": '{"images": [], "annotations": []}',
        },
    ),
    "Roboflow CSV": (
        "train",
        "",
        {
            "train/_annotations.csv": table(
                [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"], []]
                + [[name, 160, 120, NAMES[box[0]], *box[1:]] for name, box in BOXES.items()]
            )
        },
    ),
    "Roboflow RetinaNet": (
        "train",
        "",
        {"train/_annotations.csv": table([n, *b[1:], NAMES[b[0]]] for n, b in BOXES.items())},
    ),
    "Label Studio CSV": (
        ".",
        "",
        {
            "project-1.csv": table(
                [["annotation_id", "image", "label"]]
                + [[1, f"/data/upload/1/{UPLOAD}{n}", drawn(box)] for n, box in PICTURES.items()]
            )
        },
    ),
}


def assert_has_the_boxes(data):
    assert len(data.samples) == len(PICTURES)
    for path, label in data.samples:
        box = PICTURES[path.name.removeprefix(UPLOAD)]
        assert data.labels[label] == (NAMES[box[0]] if box else "none")
        corners = [subject.corners for subject in data.subjects.get(path, [])]
        assert corners == ([pytest.approx(np.divide(box[1:], (160, 120) * 2))] if box else [])


@pytest.mark.parametrize("tool", EXPORTS)
def test_an_export_gives_classes_and_boxes(tmp_path, tool):
    folder, prefix, files = EXPORTS[tool]
    pictures(tmp_path / folder, prefix)
    write(tmp_path, files)
    assert_has_the_boxes(dataset.labelled(tmp_path, 0))
    assert len(dataset.unlabelled_paths(tmp_path, tmp_path / ".scratch")) == len(PICTURES)
    samples, unknown = labelling.evaluation_samples(tmp_path, ["red fox", "JAY"], [])
    assert (len(samples), unknown) == (9, {"none": 3})


@pytest.mark.parametrize("tool", ["Roboflow YOLO", "Roboflow COCO", "COCO"])
def test_splits_whose_pictures_share_names_stay_apart(tmp_path, tool):
    folder, _, files = EXPORTS[tool]
    for split in ("train", "val"):
        pictures(tmp_path / folder.replace("train", split))
        write(tmp_path, {name.replace("train", split): text for name, text in files.items()})
    data = dataset.labelled(tmp_path, 0)
    assert_has_the_boxes(data)
    assert len(data.validation) == len(PICTURES)


@pytest.fixture
def sorted_pictures(tmp_path):
    rng = np.random.default_rng(0)
    for name, box in PICTURES.items():
        write_image(tmp_path / "photos" / (NAMES[box[0]] if box else "none") / name, site(rng))
    return tmp_path / "photos"


def test_boxes_beside_class_folders_are_read_only_when_asked(sorted_pictures):
    rows = [[" Path", "X0", "Y0", "X1", "Y1"]]
    rows += [[f"C:\\old\\{NAMES[n]}\\{name.upper()}", *box] for name, (n, *box) in BOXES.items()]
    boxes = sorted_pictures / "boxes.csv"
    boxes.write_text(table([*rows, [""] * 5], delimiter=";"), "utf-8-sig")
    assert not dataset.labelled(sorted_pictures, 0).subjects
    assert_has_the_boxes(dataset.labelled(sorted_pictures, 0, boxes=boxes))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("b.csv", "path,x0,y0,x1,y1\nother.png,1,2,3,4", "no box for any picture"),
        ("b.csv", "path,left,top\n0.png,1,2", "needs the columns"),
        ("b.csv", "path,x0,y0,x1,y1\n0.png,1,two,3,4", "two"),
        ("b.csv", "path,x0,y0,x1,y1\n0.png,50,20,30,40", "ends before it starts"),
        ("b.csv", "path,x0,y0,x1,y1\n0.png,nan,20,30,40", "ends before it starts"),
        ("b.csv", "path,x0,y0,x1,y1\n0.png,10,20,900,40", "does not fit"),
        ("b.csv", "path,x0,y0,x1,y1\n0.png,0.1,0.2,0.5,0.6", "in pixels"),
        ("b.csv", "", "Cannot read"),
        ("b.json", "[]", "Cannot read"),
        ("b.json", coco().replace('"width": 160', '"width": 90'), "resized or turned"),
        ("b.yaml", "nc: 2", "names"),
        ("b.xml", "<annotation/>", "is not a COCO"),
    ],
)
def test_bad_boxes_are_refused_by_their_cause(sorted_pictures, tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(FoveateError, match=words):
        dataset.labelled(sorted_pictures, 0, boxes=tmp_path / name)


def test_a_name_that_fits_two_pictures_is_refused(sorted_pictures, tmp_path):
    shutil.copy(sorted_pictures / "jay/0.png", sorted_pictures / "red fox/0.png")
    (tmp_path / "b.csv").write_text("path,x0,y0,x1,y1\n0.png,1,2,30,40")
    with pytest.raises(FoveateError, match="could be"):
        dataset.labelled(sorted_pictures, 0, boxes=tmp_path / "b.csv")


def test_nested_class_folders_are_never_merged_in_silence(tmp_path):
    write_colours(tmp_path / "all", 4)
    for old, new in (("2", "birds/jay"), ("10", "birds/crow"), ("Grünfink", "mammals/fox")):
        shutil.copytree(tmp_path / "all" / old, tmp_path / "photos" / new)
    with pytest.raises(FoveateError, match=r"'crow' and 'jay'.*--subfolders classes"):
        dataset.labelled(photos := tmp_path / "photos", 0)
    for meaning, labels in (("classes", ["crow", "fox", "jay"]), ("sites", ["birds", "mammals"])):
        assert dataset.labelled(photos, 0, subfolders=meaning).labels == labels
        samples, unknown = labelling.evaluation_samples(photos, labels, [])
        assert {sample.label for sample in samples} == set(range(len(labels))) and not unknown
