"""Runs the `edge` checkpoints of format 1, whose policy ranks a grid of crops. None is trained."""
