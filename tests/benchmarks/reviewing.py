"""From the species' names to a trained model, by a scripted reviewer: reviewing.py TRAPS WORK

An answer is one key, which gives a group its commonest true label. The `hasty` reviewer does
nothing else, so the odd pictures of a group get a wrong label. The `careful` one first clicks
those away, as the page asks, and each click counts as an answer too.
"""

import random
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import foveate
from foveate import library
from foveate.models.review import items
from foveate.models.review.corrections import Corrections
from foveate.models.review.ranking import Ranking

ANSWERS = 100, 30


def reviewed(found, labels, out, count, clicks):
    saved = Corrections(out, labels, found)
    ranking = Ranking(found, saved.answers)
    while count > 0 and (group := [found[index] for index in ranking.next_group()]):
        ((label, _),) = Counter(one.path.parent.name for one in group).most_common(1)
        kept = [one for one in group if one.path.parent.name == label or not clicks]
        count -= 1 + len(group) - len(kept)
        if count >= 0:
            saved.save(kept, label)
    return saved.answers


def at_random(found, labels, out, count):
    saved = Corrections(out, labels, found)
    for one in random.Random(0).sample(found, len(found))[:count]:
        saved.save([one], one.path.parent.name)
    return saved.answers


REVIEWERS = {
    "hasty": partial(reviewed, clicks=False),
    "careful": partial(reviewed, clicks=True),
    "random": at_random,
}


def top1(model, test):
    """On single frames, as `classify` names them."""
    recognizer, paths = foveate.load(library.runnable_bundle(model)), sorted(test.glob("*/*"))
    right = recognizer.each(lambda p: recognizer.classify(p).label == p.parent.name, paths, 2)
    return 100 * sum(right) / len(paths)


def main(traps, work):
    if not (names := work / "names").exists():
        foveate.distill(classes=sorted(p.name for p in (traps / "train").iterdir()), out=names)
    foveate.sort(names, traps / "train", work / "sorted")
    found, about = items.of_sorted(work / "sorted", work)
    for count in ANSWERS:
        for name, answer in REVIEWERS.items():
            shutil.rmtree(photos := work / f"{name}-{count}", ignore_errors=True)
            given = answer(found, about.labels, photos, count)
            wrong = sum(given.get(i.key, i.path.parent.name) != i.path.parent.name for i in found)
            foveate.train(photos, model := photos.with_suffix(".model"))
            facts = f"{len(given)} pictures, {wrong} wrong, {len(set(given.values()))} classes"
            print(f"{photos.name}: {facts}: {top1(model, traps / 'test'):.1f}", flush=True)
    foveate.train(traps, work / "all.model")
    print(f"all: {top1(work / 'all.model', traps / 'test'):.1f}")
    print(f"names alone: {top1(names, traps / 'test'):.1f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
