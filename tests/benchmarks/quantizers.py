"""Our quantizer beside `onnxruntime.quantization`: quantizers.py IMAGES MODEL...

A MODEL is a timm classifier, a checkpoint, `default` or `common`. Its largest graph is quantized
in every layer that each method takes. The risk is the trial's, in points, on other images.
"""

import logging
import math
import random
import sys
import tempfile
from pathlib import Path

from onnxruntime import quantization

from foveate import library
from foveate.calibrate.export import export
from foveate.calibrate.photos import sample_photos
from foveate.calibrate.quantization import gate, int8, precision
from foveate.calibrate.quantization.trial import Trial
from foveate.edge.images import find_files
from foveate.edge.runtime.backends.ort import OrtGraph
from foveate.edge.runtime.steps import ENCODE, GLANCE, Graphs, Steps
from foveate.models.folders import Sample

CALIBRATION, JUDGED = 24, 48


def theirs(chooser, scratch, seven_bits):
    (path := scratch / "dynamic.onnx").write_bytes(chooser.in_float().content)
    options = {
        "per_channel": True,
        "reduce_range": seven_bits,
        "extra_options": {"DefaultTensorType": 1},
    }
    quantization.quantize_dynamic(path, path, ["MatMul", "Gemm"], **options)
    return precision.Choice(path.read_bytes(), precision.DYNAMIC)


def compare(name, samples, scratch):
    model, table = library.load_checkpoint(name)
    exported = export(model, sample_photos()[:1], scratch)
    floats = Graphs({n: exported.step(n, OrtGraph(path)) for n, path in exported.graphs.items()})
    graph = ENCODE if ENCODE in exported.graphs else GLANCE
    classifier = graph in exported.classifiers and OrtGraph(exported.classifiers[graph])

    def trial(chosen):
        _, met = gate.calibrate(Steps(floats, model.spec.geometry), chosen)
        return Trial(graph, floats, met, table, classifier or None)

    chooser = precision.Chooser(exported.graphs[graph], trial(samples[:CALIBRATION]))
    ways = {
        "float": chooser.in_float(),
        "ours, dynamic": chooser.in_int8(int8.PRODUCTS, math.inf),
        "theirs, dynamic": theirs(chooser, scratch, seven_bits=True),
        "theirs, dynamic with 8 bits": theirs(chooser, scratch, seven_bits=False),
        "theirs, static": chooser.in_static_int8(math.inf),
    }
    ways, judge = {way: one for way, one in ways.items() if one}, trial(samples[CALIBRATION:])
    times = precision.milliseconds(list(ways.values()), judge.examples[0])
    for (way, choice), ms in zip(ways.items(), times, strict=True):
        print(
            f"{name}, {way}: {ms:.1f} ms, risk {judge.points_lost(choice.open()):.2f}", flush=True
        )


logging.getLogger().setLevel(logging.ERROR)
paths = random.Random(0).sample(list(find_files(Path(sys.argv[1]))), CALIBRATION + JUDGED)
for name in sys.argv[2:]:
    with tempfile.TemporaryDirectory() as scratch:
        compare(name, [Sample(path, None) for path in paths], Path(scratch))
