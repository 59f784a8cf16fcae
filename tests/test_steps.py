import msgspec
import numpy as np
import pytest
from fakes import GEOMETRY, RedSpotter
from PIL import Image

from foveate import FoveateError
from foveate.edge.images import Photo, write_image

FRAME = np.zeros((400, 640, 3), np.uint8)


@pytest.mark.parametrize(
    ("tau", "fixations", "reason"),
    [(0, 0, "tau"), (0.3, 1, "tau"), (0.7, 3, "tau"), (1, 4, "last_step")],
)
def test_an_exit_runs_no_later_graph(tau, fixations, reason):
    model = RedSpotter()
    result = model.recognizer().classify(FRAME, tau)
    later = [name for step in range(fixations) for name in ("encode", f"head{step + 1}")]
    assert model.calls == ["glance", *later]
    assert (len(result.fixations), result.stop_reason) == (fixations, reason)


def test_tau_one_goes_on_however_sure_the_model_is():
    assert len(RedSpotter([1 - 1e-16] * 4).recognizer().classify(FRAME, 1).fixations) == 4


def test_both_crops_come_from_the_full_resolution_frame():
    frame = np.random.default_rng(0).integers(0, 255, (640, 900, 3), dtype=np.uint8)
    geometry = msgspec.structs.replace(GEOMETRY, base_side=26 / 640, detail_ratio=0.6)
    model = RedSpotter(geometry=geometry)
    assert model.recognizer().classify(frame, 0.3).fixations == [(0, 0, 26, 26)]
    assert np.array_equal(model.crops[1], frame[5:21, 5:21])


def test_fixations_are_in_the_photographs_own_pixels():
    geometry = msgspec.structs.replace(GEOMETRY, photo_crop=0.5)
    result = RedSpotter(geometry=geometry).recognizer().classify(FRAME, 0.3)
    assert result.fixations == [(220, 100, 270, 150)]


def test_a_pil_image_is_turned_upright_like_its_file(tmp_path):
    picture, exif = Image.new("RGB", (200, 200)), Image.Exif()
    picture.paste((255, 0, 0), (150, 150, 200, 200))
    exif[0x0112] = 3
    picture.save(tmp_path / "turned.jpg", exif=exif)
    recognizer = RedSpotter().recognizer()
    assert recognizer.classify(np.asarray(picture)).label == "none"
    assert recognizer.classify(tmp_path / "turned.jpg").label == "red"
    assert recognizer.classify(Image.open(tmp_path / "turned.jpg")).label == "red"


@pytest.mark.parametrize("image", [FRAME / 255, FRAME[..., 0], FRAME[:0], None])
def test_other_arrays_are_refused(image):
    with pytest.raises(FoveateError, match="uint8 RGB"):
        RedSpotter().recognizer().classify(image)


@pytest.mark.parametrize("tau", [-0.1, 70, float("nan")])
def test_tau_must_be_a_probability(tau):
    with pytest.raises(FoveateError, match="between 0 and 1"):
        RedSpotter().recognizer().classify(FRAME, tau)


@pytest.mark.parametrize(("scale", "decodes"), [(1, [8]), (0.1, [8, 1])])
def test_a_large_jpeg_is_decoded_small_unless_a_fixation_needs_its_detail(
    tmp_path, monkeypatch, scale, decodes
):
    frame = np.full((1001, 1403, 3), 100, np.uint8)
    frame[:20, :100] = frame[:100, :40] = 255, 0, 0
    write_image(tmp_path / "large.jpg", frame)
    shrinks, decode = [], Photo.decode
    monkeypatch.setattr(
        Photo, "decode", lambda p, shrink=1: shrinks.append(shrink) or decode(p, shrink)
    )
    recognizer = RedSpotter(scale=scale).recognizer()
    found, wanted = (recognizer.classify(image, tau=1) for image in (tmp_path / "large.jpg", frame))
    assert shrinks == decodes and found.label == wanted.label == "red"
    assert np.abs(np.subtract(found.fixations, wanted.fixations)).max() <= 12
