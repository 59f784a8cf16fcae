"""The report of a refit: the new model beside the old one, on the same held-out pictures."""

import shlex
from pathlib import Path

import numpy as np

from foveate.calibrate import mistakes, tables
from foveate.calibrate.report import MISTAKES, Writer
from foveate.calibrate.verdict import Judgement, estimate
from foveate.models.request import Request
from foveate.models.training import Outcome

LISTED_CLASSES = 8


def _verdict(judged: Judgement, before: np.ndarray) -> str:
    if not judged.is_tested:
        return (
            "Verdict: these pictures cannot tell whether the new model is better. Most classes "
            "have too few, or have all of theirs from one burst, video or place."
        )
    lead = judged.top1(judged.right.astype(float) - before)
    better = "better than" if lead.points > 0 else "worse than"
    said = "as accurate, within noise, as" if lead.is_noise else better
    points = f"{lead.points:+.1f} ± {lead.interval:.1f} points"
    return f"Verdict: the new model is {said} the old one ({points})."


def write_comparison(outcome: Outcome, request: Request, folder: Path) -> str:
    """Writes into `folder`, which is about to become the checkpoint's. Returns the text."""
    assert outcome.earlier and outcome.static
    judged, report, (trace, is_changed, changes) = Judgement(outcome), Writer(), outcome.earlier
    before, spec = trace.correct_at(judged.tau), outcome.adaptive.checkpoint.model.spec
    words = "foveate", "quantize", request.out, "--data", request.data, "--out"
    report.say(
        _verdict(judged, before),
        "Next, with the same --out and --target as before, so that its encoders are kept:",
        f"  {shlex.join(map(str, [*words, f'{request.out}.bundle']))}",
    )
    report.say(
        f"Pictures: {changes}. Only the classifiers were fitted again; --afresh trains the rest.",
        *judged.findings(),
    )
    if judged.is_tested:

        def on_changed(right: np.ndarray) -> str | None:
            if not is_changed.any():
                return None
            return str(estimate(right[is_changed].astype(float), judged.groups[is_changed]))

        answers = {
            "new model": judged.right,
            "old model": before,
            "new static network": outcome.static.trace.correct[:, 0],
        }
        rows = (
            (name, str(judged.top1(right)), str(judged.balanced(right)), on_changed(right))
            for name, right in answers.items()
        )
        changed = f"on {is_changed.sum()} new or relabelled"
        report.show(tables.table("Accuracy", ["", "top-1", "balanced over classes", changed], rows))
        report.say(
            f"{judged.method()} The old model is scored in the same way, as fitted on the "
            "pictures and labels that it had."
        )
        counts, old, new = (np.bincount(trace.truth, n) for n in (None, before, judged.right))
        moved = [n for n in np.argsort(-np.abs(new - old))[:LISTED_CLASSES] if new[n] != old[n]]
        if moved:
            figures = ((spec.labels[n], *(int(c[n]) for c in (counts, old, new))) for n in moved)
            headers = ["class", "pictures", "right before", "right now"]
            report.show(tables.table("The classes that changed most", headers, figures))
        report.say(f"To see its mistakes, open {request.out / MISTAKES}")
        facts = judged.tau, outcome.samples, spec.labels, spec.geometry
        mistakes.write_page(folder / MISTAKES, outcome.adaptive.trace, *facts)
    return report.save(folder)
