"""Measures `default`'s tau table: python -m foveate.calibrate.default_table BUNDLE IMAGENET"""

from pathlib import Path

import msgspec
import typer

from foveate.calibrate import evaluation
from foveate.edge.documents import read_document, write_document
from foveate.edge.progress import show_progress
from foveate.edge.runtime.bundle import TauTable
from foveate.edge.runtime.recognizer import Recognizer
from foveate.models import curves, default, labelling
from foveate.models.spec import DESCRIPTION, FORMAT, Description

FIXATIONS = 0.25  # a frame, at the default tau. That costs a third of the baseline's time


def main(bundle: Path, images: Path) -> None:
    show_progress()
    ours, path = Recognizer.from_bundle(bundle), default.HEADS / DESCRIPTION
    samples, _ = labelling.evaluation_samples(images, ours.labels, ours.label_ids)
    rows = curves.tau_rows(evaluation.measure(ours, samples, 1, threads=2).trace, ours.step_gmacs)
    tau = max(row.tau for row in rows if row.fixations <= FIXATIONS)
    source = f"{len(samples)} ImageNet validation images, on which the heads were fitted"
    shipped = read_document(path, Description, FORMAT)
    write_document(path, msgspec.structs.replace(shipped, table=TauTable(tau, rows, source)))


if __name__ == "__main__":
    typer.run(main)
