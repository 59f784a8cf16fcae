"""Classes in words: an image-text model names the objects, and a cheap glance imitates it."""

from pathlib import Path

from foveate.models.default import GLANCE_ENCODER

__all__ = ["GLANCE_ENCODER"]

IMAGE_TEXT_MODEL = "google/siglip-base-patch16-224"
GLANCE_SIDE, CROP_SIDE = 128, 144
PROJECTION = Path(__file__).parent / "projection.safetensors"
