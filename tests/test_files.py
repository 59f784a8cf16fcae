import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from foveate import FoveateError
from foveate.edge.documents import atomic_folder
from foveate.edge.files import atomic_file
from foveate.edge.images import find_files, read_image, write_image


def test_every_shared_format_reads_as_pillow_reads_it(shared):
    paths = list(find_files(shared / "formats"))
    assert len(paths) > 150
    for path in paths:
        if path.name == "anim.webp" and cv2.__version__ < "5":
            continue  # older ones name it as unreadable
        with Image.open(path) as picture:
            upright = ImageOps.exif_transpose(picture)
            if upright.mode == "I;16":
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            wanted = np.asarray(upright.convert("RGBA"))[..., :3]
        assert np.abs(read_image(path).astype(int) - wanted).mean() < 1.5, path


@pytest.mark.parametrize("keep", [0, 0.5])
def test_a_truncated_image_is_named(tmp_path, keep):
    path = tmp_path / "cut.jpg"
    write_image(path, np.random.default_rng(0).integers(0, 255, (99, 99, 3), dtype=np.uint8))
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(FoveateError, match=r"cut\.jpg"):
        read_image(path)


def test_folders_are_read_in_natural_order_without_litter_or_loops(tmp_path):
    wanted = ["2.JPG", "10.png", "sub/a.webp"]
    for name in [*wanted, "._2.JPG", "__MACOSX/x.jpg", ".ipynb_checkpoints/y.jpg", "Thumbs.db"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "back").symlink_to(tmp_path)
    assert list(find_files(tmp_path)) == [tmp_path / name for name in wanted]


def test_a_failed_write_leaves_the_old_output(tmp_path):
    marker = tmp_path / "out" / "marker.json"
    marker.parent.mkdir()
    marker.write_text('{"foveate_format": 1}')
    with pytest.raises(KeyboardInterrupt), atomic_folder(marker.parent, marker.name) as folder:
        (folder / "half").touch()
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), atomic_file(marker) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert sorted(tmp_path.rglob("*")) == [marker.parent, marker]
    assert marker.read_text() == '{"foveate_format": 1}'


def test_a_folder_that_is_not_ours_is_never_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(FoveateError, match="not an earlier output"):
        atomic_folder(tmp_path, "manifest.json").__enter__()


def test_replacing_an_output_keeps_what_a_user_added(tmp_path):
    out = tmp_path / "out"
    for version in ("1", "2"):
        with atomic_folder(out, "marker.json", outdated=["*.onnx"]) as folder:
            (folder / "marker.json").write_text(f'{{"foveate_format": {version}}}')
            (folder / f"{version}.onnx").touch()
            (folder / "static").mkdir()
        (out / "static" / f"notes{version}").touch()
    names = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert names == {"marker.json", "2.onnx", "notes1", "notes2"}


@pytest.mark.parametrize("name", ["IMG_0001.HEIC", "renamed.jpg"])
def test_a_phones_heic_photo_is_read_upright(tmp_path, name):
    stored, exif = np.zeros((64, 128, 3), np.uint8), Image.Exif()
    stored[:32, :32], exif[0x0112] = (255, 0, 0), 6  # it is shown turned clockwise
    pillow_heif.from_pillow(Image.fromarray(stored)).save(tmp_path / name, exif=exif.tobytes())
    picture = read_image(tmp_path / name)
    assert picture.shape == (128, 64, 3) and picture[9, 50] == pytest.approx((255, 0, 0), abs=9)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-60])
    with pytest.raises(FoveateError, match="damaged"):
        read_image(tmp_path / name)
