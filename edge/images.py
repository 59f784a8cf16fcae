"""Finding, reading and writing pictures. In memory every picture is upright 8-bit RGB."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from foveate.edge.errors import ImageError
from foveate.edge.files import write_bytes

Image = np.ndarray
MAX_FILE_BYTES = 512 * 2**20
JPEG_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
HUGE_PNG_PIXELS, PNG_SHRINK = 30_000_000, 4  # by more, it would skip most pixels
SHRINKS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .ppm .pgm .gif .avif .heic .heif".split()  # noqa: SIM905
)
VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .mts .m2ts .ts .3gp .wmv .asf .flv .h264".split()  # noqa: SIM905
)
MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")  # it is often named .jpg


class Photo:
    """An image file that is decoded no larger than it has to be. A JPEG shrinks as it decodes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ImageError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            self.content = path.read_bytes()
        except OSError as error:
            raise ImageError(f"{path}: {error.strerror}") from None
        png_sides = self._read_png_header()
        self.sides = png_sides or self._read_jpeg_header()  # where it can shrink as it decodes
        self._most_shrink = PNG_SHRINK if png_sides else max(SHRINKS)

    def _read_png_header(self) -> tuple[int, int] | None:
        """Only of a huge one, of which OpenCV would hold two copies unless it shrinks it."""
        if not self.content.startswith(b"\x89PNG") or len(self.content) < 24:
            return None
        shorter, longer = sorted(struct.unpack_from(">II", self.content, 16))
        return (shorter, longer) if shorter * longer > HUGE_PNG_PIXELS else None

    def _read_jpeg_header(self) -> tuple[int, int] | None:
        """Its shorter side and its longer, which OpenCV cannot read alone."""
        content, at = self.content, 2
        while content[:2] == b"\xff\xd8" and at + 9 < len(content) and content[at] == 0xFF:
            marker, length, _, height, width = struct.unpack_from(">BHBHH", content, at + 1)
            if marker in JPEG_FRAMES:
                if content.rfind(b"\xff\xd9") < at:  # the boards' OpenCV would fill it with grey
                    raise ImageError(f"{self._path}: damaged, since its end is missing")
                return min(height, width), max(height, width)
            at += 2 + length
        return None

    def _decode_heic(self) -> Image:
        import pillow_heif

        try:
            picture = pillow_heif.open_heif(self.content).to_pillow()
        except (ValueError, EOFError, RuntimeError, SyntaxError) as error:
            raise ImageError(f"{self._path}: damaged ({str(error).strip()})") from None
        return np.array(picture.convert("RGB"))

    def shrink_to(self, shorter_side: float) -> int:
        """The largest factor for `decode` that leaves so many pixels."""
        most = min((self.sides or (0, 0))[0] / shorter_side, self._most_shrink)
        return max((shrink for shrink in SHRINKS if shrink <= most), default=1)

    def decode(self, shrink: int = 1) -> Image:
        if self.content.startswith(HEIC_BRANDS, 4):
            return self._decode_heic()
        try:
            bgr = cv2.imdecode(np.frombuffer(self.content, np.uint8), SHRINKS[shrink])
        except cv2.error:
            raise ImageError(
                f"{self._path}: empty, or larger than the limit of one gigapixel"
            ) from None
        if bgr is None:
            raise ImageError(
                f"{self._path}: damaged, or not a JPEG, HEIC, PNG, WebP, BMP or TIFF image"
            )
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_image(path: Path) -> Image:
    return Photo(path).decode()


def encode_image(image: Image, suffix: str, quality: int | None = None) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if quality else []
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_image(path: Path, image: Image) -> None:
    write_bytes(path, encode_image(image, path.suffix))


def check_image(image: object) -> Image:
    if not (
        isinstance(image, np.ndarray)
        and image.dtype == np.uint8
        and image.ndim == 3
        and image.shape[2] == 3
        and image.size
    ):
        found = f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image)
        raise ImageError(f"Expected a path, a PIL image or uint8 RGB (height, width, 3): {found}")
    return image


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key under which `2` comes before `10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in natural order, without what file managers and notebooks leave."""
    names = (entry.name for entry in os.scandir(folder))
    kept = (name for name in names if not name.startswith(".") and name != "__MACOSX")
    return [folder / name for name in sorted(kept, key=natural_order)]


def find_files(
    folder: Path, suffixes: frozenset[str] = IMAGE_SUFFIXES, skipped: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Every matching file below `folder`. Links are followed, except back into themselves."""
    real = folder.resolve()
    if real in skipped:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from find_files(entry, suffixes, (*skipped, real))
        elif entry.suffix.lower() in suffixes:
            yield entry
