import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import foveate
from foveate.edge.images import read_image, write_image


def assert_one_line(done, words):
    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == 1 and words in done.stderr, done.stderr


def test_classify_answers_as_python_does(cli, bundle, photos):
    done = cli("classify", bundle, photos / "TEST", "--json", "--tau", 1, "--threads=2")
    lines, recognizer = list(map(json.loads, done.stdout.splitlines())), foveate.load(bundle)
    assert len(lines) == 18 and done.stderr == ""
    for line in lines:
        result = recognizer.classify(line["path"], tau=1)
        assert line["label"] == result.label == line["path"].split("/")[-2]
        assert line["fixations"] == list(map(list, result.fixations))


def test_an_unreadable_image_is_named_and_the_rest_are_classified(cli, bundle, photos, tmp_path):
    (tmp_path / "a.jpg").write_text("not a picture")
    shutil.copy(photos / "TEST/2/0.png", tmp_path / "b\x1b[2J\udcff.png")
    for flags in ([], ["--json"]):
        done = cli("classify", bundle, tmp_path, tmp_path / "gone.png", *flags)
        assert done.returncode == 1 and len(done.stdout.splitlines()) == 1
        assert "a.jpg" in done.stderr and "gone.png" in done.stderr and "\x1b" not in done.stdout


def test_drawings_never_replace_a_file(cli, bundle, tmp_path):
    write_image(tmp_path / "tiny.jpg", np.zeros((1, 1, 3), np.uint8))
    assert cli("classify", bundle, tmp_path, "--save", tmp_path, "--tau=1").returncode == 0
    assert read_image(tmp_path / "tiny.jpg").shape == (1, 1, 3)
    assert read_image(tmp_path / "tiny-2.jpg").max() > 200


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "{}", "gone.mp4"], "gone.mp4 does not exist"),
        (["run", "{}", __file__], "not a video"),
        (["run", "{}", ".", "--power", "7 watts?"], "Cannot read '7 watts?'"),
        (["run", "{}", ".", "--fps", "0"], "frame rate"),
        (["classify", "gone", "."], "gone does not exist"),
        (["classify", "{}", ".", "--tau", "70"], "between 0 and 1"),
        (["budget", "set", "--power", "5W"], "No loop is running"),
        (["budget", "set"], "Give a limit"),
        (["train", ".", "--out", "x", "--variant", "+Z"], "no variant"),
        (["distill", ".", "--out", "x"], "needs a teacher"),
    ],
)
def test_bad_input_gets_one_line(cli, bundle, tmp_path, arguments, words):
    assert_one_line(cli(*(a.replace("{}", str(bundle)) for a in arguments), cwd=tmp_path), words)


@pytest.mark.parametrize(
    ("pattern", "change", "words"),
    [
        ("encode.*", lambda content: content[:-9], "fails its checksum"),
        ("manifest.json", lambda content: content[:200], "is damaged"),
        ("manifest.json", lambda _: b'{"foveate_format": 99}', "Upgrade foveate"),
        ("manifest.json", lambda content: content.replace(b'"head1.', b'"../head1.'), "is damaged"),
    ],
)
def test_a_damaged_or_newer_bundle_gets_one_line(cli, bundle, tmp_path, pattern, change, words):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (path,) = copy.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    assert_one_line(cli("classify", copy, "any.jpg"), words)


def test_help_loads_no_heavy_library():
    code = "import sys, foveate.cli.app; print({'cv2', 'numpy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
