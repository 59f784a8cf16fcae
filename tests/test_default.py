"""The real default recognizer. Its encoders are downloaded once."""

import os

import numpy as np
import pytest
from servers import web_receiver
from skimage import data

import foveate
from foveate.edge.images import find_files, read_image
from foveate.models import default


def test_the_shipped_heads_are_small_and_have_nothing_for_any_class():
    from safetensors.numpy import load_file

    assert sum(path.stat().st_size for path in default.HEADS.glob("*.*")) < 2 * 2**20
    shapes = [tensor.shape for tensor in load_file(default.HEADS / "weights.safetensors").values()]
    assert not any(default.CLASSES in shape for shape in shapes)


def test_without_a_network_the_message_says_what_to_do(cli, tmp_path):
    empty = {"XDG_CACHE_HOME": str(tmp_path), "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = cli("classify", "default", "any.jpg", env=os.environ | empty)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Connect to the internet" in done.stderr.splitlines()[-1]


def test_an_endless_hub_timeout_does_not_overflow(cli, tmp_path):
    told = {"XDG_CACHE_HOME": str(tmp_path), "HF_HOME": str(tmp_path)}
    with web_receiver() as hub:  # it has no models
        told |= {"HF_ENDPOINT": f"http://{hub.address}", "HF_HUB_ETAG_TIMEOUT": "1500000000"}
        done = cli("classify", "default", "any.jpg", env=os.environ | told)
    assert "Cannot download" in done.stderr and "OverflowError" not in done.stderr


def test_the_demo_tightens_its_budget_and_leaves_a_picture(cli, tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    table, tracked = done.stdout.split("\n\n")
    assert tracked.count("visit: ") == 1 and "visit: espresso" in tracked
    rows = np.array([line.split()[:5] for line in table.splitlines()[1:]], float)
    roomy, tight = (rows[rows[:, 1] == pick(rows[:, 1]), 3:].mean(0) for pick in (max, min))
    assert (tight < roomy).all()
    assert read_image(tmp_path / "foveate-demo.png").std() > 20


@pytest.mark.parametrize("tau", [0, None, 1])
def test_it_names_what_it_sees(tau):
    recognizer = foveate.load("default")
    assert recognizer.classify(data.coffee(), tau).label == "espresso"
    assert recognizer.classify(data.chelsea(), tau).label in ("Egyptian cat", "tabby", "tiger cat")


def test_it_finds_an_object_at_the_side_of_a_wide_frame():
    frame = np.full((720, 1280, 3), 140, np.uint8)
    frame[200:600, 880:] = data.coffee()[:, 100:500]
    result = foveate.load("default").classify(frame, tau=1)
    assert result.label in ("espresso", "cup") and result.fixations[0][2] > 1200


def test_the_eight_exif_orientations_agree(shared):
    recognizer = foveate.load("default")
    paths = list(find_files(shared / "formats" / "exif"))
    assert len(paths) == 8
    assert len({recognizer.classify(path).label for path in paths}) == 1
