"""`eval` and `bench` on a video."""

import json
from dataclasses import replace

import pytest
from fakes import ColourReader
from scenes import BLUE, RED, path, shot
from synthetic import write_video

from foveate import FoveateError
from foveate.calibrate.passes import Pass, evaluate_video, read_passes
from foveate.calibrate.video_benchmark import benchmark_video

CLEAN = "clip,frame,kind\nyard,30,red\nyard,35,red\nother,5,red\n"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Red passes from 2 s to 4 s, and blue from 7 s to 9 s."""

    def film(t):
        return shot(t, (RED, path(t, (2, -30), (4, 330))), (BLUE, path(t, (7, -30), (9, 330))))

    frames = [film(number / 10) for number in range(120)]
    return write_video(tmp_path_factory.mktemp("clips") / "yard.avi", frames, fps=10)


def scored(video, text, tmp_path, report=None):
    (tmp_path / "known.csv").write_text(text)
    recognizer = replace(ColourReader().recognizer(), groups={"any": [1, 2]})
    return evaluate_video(recognizer, video, tmp_path / "known.csv", None, report)


def test_each_visit_finds_one_pass_of_its_kind_and_the_rest_are_extra(video, tmp_path):
    found = scored(video, CLEAN, tmp_path, tmp_path / "seen")
    assert (found.passes, found.found, found.missed) == (2, 1, [Pass(35, "red")])
    assert [visit.label for visit in found.extra] == ["blue"] and found.frames == 120
    assert len(list((tmp_path / "seen").iterdir())) == 2
    assert scored(video, "frame,kind\n30,blue\n80,any", tmp_path).missed == [Pass(30, "blue")]
    assert not scored(video, "frame,kind,labelled_to\n30,red,60", tmp_path).extra


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("clip;frame", " Clip ;FRAME") + ";;\n\n",
        CLEAN.replace(",", ", ").replace("yard", '"Yard.AVI"').replace("30", "30.0"),
    ],
)
def test_passes_as_people_save_them(video, tmp_path, text):
    (tmp_path / "known.csv").write_bytes(text.encode())
    assert read_passes(tmp_path / "known.csv", video).passes == [Pass(30, "red"), Pass(35, "red")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column `frame`"),
        ("frame,kind\n0:30,red", "not '0:30'"),
        ("frame,kind\n30,fox", "no label or group 'fox'"),
        ("clip,frame,kind\ngate,30,red", "no clip named yard"),
    ],
)
def test_wrong_passes_name_the_cause(video, tmp_path, text, words):
    with pytest.raises(FoveateError, match=words):
        scored(video, text, tmp_path)


def test_the_command_looks_for_passes_beside_the_video(cli, bundle, video, tmp_path):
    assert "passes.csv does not exist" in cli("eval", bundle, video).stderr
    (tmp_path / "known.csv").write_text("frame,kind\n30,2\n")
    done = cli("eval", bundle, video, "--passes", tmp_path / "known.csv", "--json")
    assert json.loads(done.stdout)["frames"] == 120


def test_the_motion_gate_runs_its_network_on_each_moving_region_five_times_a_second(video):
    found = benchmark_video(ColourReader().recognizer(), {"it": ColourReader().recognizer()}, video)
    every_frame, gated = found.rivals
    assert (found.frames, found.visits, every_frame.calls) == (120, 2, 120)
    assert gated.calls == pytest.approx(2 * 2 * 5, abs=3)
