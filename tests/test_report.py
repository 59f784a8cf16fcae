"""The report claims no more than its pictures can show."""

import shlex
import shutil

import msgspec
import numpy as np
import pytest
from synthetic import burst, site

import foveate
from foveate.calibrate import mistakes
from foveate.calibrate.verdict import Estimate, adaptive_pays, estimate
from foveate.edge.images import write_image
from foveate.edge.outputs.drawing import TILE, annotate
from foveate.edge.runtime.geometry import Box, Geometry
from foveate.models.curves import Trace
from foveate.models.default_tau import default_tau
from foveate.models.folders import Sample


def test_the_verdict_comes_first_and_costs_last(checkpoint, photos):
    report = (checkpoint / "report.txt").read_text()
    order = "Verdict", "Recommended", "foveate quantize", "balanced", "always", "Grünfink", "By tau"
    places = [report.index(words) for words in order]
    assert places == sorted(places) and places[0] == 0
    (command,) = (line for line in report.splitlines() if "foveate quantize" in line)
    assert shlex.split(command)[3:5] == ["--data", str(photos)]
    assert "Mistakes" in (checkpoint / "mistakes.html").read_text()


@pytest.mark.parametrize("frames", [1, 3])
def test_labels_dealt_at_random_are_reported_as_chance(tmp_path, tiny_encoders, frames):
    rng = np.random.default_rng(0)
    for number in range(60 // frames):
        for frame in burst(site(rng), rng, frames):
            write_image(tmp_path / "data" / "ab"[number % 2] / f"{rng.integers(2**40)}.png", frame)
    report = foveate.train(tmp_path / "data", tmp_path / "out", epochs=2, **tiny_encoders)
    assert "no better than guessing" in report and "foveate quantize" not in report


def test_no_figure_is_given_where_each_class_has_its_own_background(tmp_path, tiny_encoders):
    rng = np.random.default_rng(0)
    for name in "ab":
        for number, frame in enumerate(burst(site(rng), rng, 8)):
            write_image(tmp_path / "data" / name / f"{number}.png", frame)
    report = foveate.train(tmp_path / "data", tmp_path / "out", epochs=1, **tiny_encoders)
    assert "cannot tell" in report and "a (8 pictures)" in report and "%" not in report


def test_frames_of_a_burst_do_not_narrow_the_interval():
    right = np.arange(20) % 2.0
    once = estimate(right, np.arange(20))
    assert estimate(right.repeat(30), np.arange(20).repeat(30)) == pytest.approx(once)
    assert str(once) == "24% to 76%"
    assert str(estimate(np.tile(right, 30), np.arange(600))) == "50.0% ± 4.0"


@pytest.mark.parametrize(
    ("lead", "speedup", "pays"),
    [((-3, 4), 2, True), ((-3, 2), 9, False), ((3, 4), 1.5, False), ((5, 2), 0.8, True)],
)
def test_the_report_recommends_the_better_buy(lead, speedup, pays):
    assert adaptive_pays(Estimate(*lead), speedup) == pays


def trace_of(truth, glanced, stop_scores):
    """A fixation puts every answer right."""
    logits = 5 * np.eye(2)[np.c_[glanced, truth]]
    stops, boxes = np.c_[stop_scores, 0 * truth], np.tile([0.2, 0.2, 0.6, 0.8], (len(truth), 1, 1))
    return Trace.of(truth, logits, stops, np.ones((len(truth), 1)), boxes)


def test_the_default_tau_overspends_rather_than_lose_a_rare_class():
    truth, stop_scores = np.arange(400) < 18, np.linspace(0.995, 0.005, 400)
    lost = np.isin(np.arange(400), range(7))  # coyotes, that the glance takes for deer
    stop_scores[lost] = 0.7
    budget = {1.3: 0.0}
    trace = trace_of(truth.astype(int), (truth & ~lost).astype(int), stop_scores)
    assert default_tau(trace, [1, 2], budget) == 0.71
    common = np.isin(np.arange(400), range(115, 122))  # as many deer, as surely mistaken
    trace = trace_of(truth.astype(int), (truth | common).astype(int), stop_scores)
    assert default_tau(trace, [1, 2], budget) <= 0.31
    assert default_tau(trace, [1, 2], {}) == 0.95


def test_the_page_shows_only_mistakes_and_keeps_labels_as_text(tmp_path):
    samples = [Sample(tmp_path / f"<i>{number}.png", 0) for number in range(3)]
    for sample in samples:
        write_image(sample.path, site(np.random.default_rng(0)))
    trace = trace_of(np.zeros(3, int), np.array([0, 1, 0]), np.ones(3))
    labels = ['"><script>', "b&w"]
    mistakes.write_page(tmp_path / "page.html", trace, 0.5, samples, labels, Geometry((8, 8)))
    page = (tmp_path / "page.html").read_text()
    assert page.count("<img") == 1 and "&lt;i&gt;1.png" in page and "<script>" not in page
    assert "Labelled <b>&quot;&gt;&lt;script&gt;</b>, but named <b>b&amp;w</b>" in page


def test_eval_counts_classes_that_the_model_lacks(cli, bundle, photos, tmp_path):
    data = shutil.copytree(photos / "TEST", tmp_path / "data")
    (data / "2").rename(data / "hog")
    found = foveate.evaluate(bundle, data)
    assert (found.images, found.unknown, found.majority) == (12, {"hog": 6}, 50)
    done = cli("eval", bundle, data)
    assert done.returncode == 0 and "hog" in done.stdout


def test_tiles_keep_their_size_however_many_fixations_they_show(bundle):
    frame = site(np.random.default_rng(0))
    result = foveate.load(bundle).classify(frame, tau=0)

    def shape(count):
        looks = [Box(10, 10, 30, 30)] * count, [1.0] * count, [0.5] * (count + 1)
        fields = dict(zip(("fixations", "scales", "stop_scores"), looks, strict=True))
        return annotate(frame, msgspec.structs.replace(result, **fields), None, TILE).shape

    assert shape(0) == shape(5) == shape(8)
