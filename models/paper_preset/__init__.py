"""The `paper` preset: AdaptiveNN-DeiT-S and its four additions."""
