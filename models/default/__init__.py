"""The ImageNet recognizer `default`: two hub encoders under the heads in this folder.

The heads were fitted at 01c7303. `python -m foveate.calibrate.default_table` measures their table.
"""

from pathlib import Path

GLANCE_ENCODER = "mobilenetv3_large_100.ra_in1k"
FOCUS_ENCODER = "convnext_tiny.in12k_ft_in1k"
BASELINE = "vit_small_patch16_224.augreg_in21k_ft_in1k"
CLASSES = 1000
HEADS = Path(__file__).parent
