"""The `edge` preset: two pretrained encoders under small aim, fusion and stop heads."""
