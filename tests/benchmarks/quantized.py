"""Each precision against float, at the same cost: quantized.py FLOAT_BUNDLE TEST BUNDLE...

FLOAT_BUNDLE is any `pi` or `jetson` bundle of the same checkpoint, whose reserve is float.
"""

import sys
from pathlib import Path

import numpy as np

import foveate
from foveate.edge.images import read_image
from foveate.edge.parallel import in_parallel
from foveate.edge.runtime.bundle import open_bundle
from foveate.edge.runtime.steps import observe
from foveate.models import curves, labelling

OFFSETS = np.linspace(-0.06, 0.06, 25)


def outcomes(recognizer, samples, taus):
    """Whether each image is right, and its fixations: at the glance, then at each tau."""
    steps = recognizer.steps

    def one(sample):
        photo = read_image(sample.path)
        frame = steps.geometry.region(photo).window(photo)
        belief, rows = steps.glance(frame), []
        for tau in (0, *taus):
            belief, _ = observe(steps, frame, belief, tau)
            rows.append((belief.probabilities.argmax() == sample.label, len(belief.boxes)))
        return rows

    return np.array(list(in_parallel(one, samples))).T


def main(reference, test, *bundles):
    exact = foveate.load(reference, precision="float")
    samples, _ = labelling.evaluation_samples(Path(test), exact.labels, exact.label_ids)
    tau = exact.table.default_tau
    right, fixations = outcomes(exact, samples, [tau])
    print(f"float: {100 * right[1].mean():.1f} at {fixations[1].mean():.2f} fixations")
    for folder in bundles:
        for variant in open_bundle(Path(folder)).manifest.variants:
            if variant.reserve:
                continue
            recognizer = foveate.load(folder, precision=variant.name)
            ours, costs = outcomes(recognizer, samples, (tau + OFFSETS).clip(0, 1))
            same = 1 + np.abs(costs[1:].mean(1) - fixations[1].mean()).argmin()
            print(
                f"{folder} {variant.name}: at {costs[same].mean():.2f} fixations",
                "{:+.2f} ± {:.2f};".format(*curves.paired_difference(ours[same], right[1])),
                "glance alone {:+.2f} ± {:.2f}".format(
                    *curves.paired_difference(ours[0], right[0])
                ),
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
