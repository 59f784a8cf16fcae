"""Our steps through the real torch-tensorrt on a CPU, up to where it would build an engine.

lowering.py CHECKPOINT prints each graph's precision, and the types that its operations work in.
It is a program of its own because the library changes torch as it loads.
"""

import json
import os
import sys
from collections import defaultdict
from unittest import mock

import torch

from foveate import library
from foveate.calibrate import torch_trt


class _Enumeration(type):
    def __getattr__(cls, member):
        if member.startswith("_"):
            raise AttributeError(member)
        return member


def load_without_a_gpu():
    tensorrt = sys.modules["tensorrt"] = mock.MagicMock(__version__="11.1.0", __path__=[])
    tensorrt.__name__ = tensorrt.__package__ = tensorrt.__file__ = "tensorrt"
    tensorrt.__loader__ = tensorrt.__spec__ = None
    tensorrt.tensorrt = tensorrt.tensorrt_rtx = tensorrt
    for kind in ("DataType", "DeviceType", "EngineCapability", "TensorFormat"):
        setattr(tensorrt, kind, _Enumeration(kind, (), {}))
    torch.cuda.current_device, torch.cuda.get_device_capability = lambda: 0, lambda *_: (8, 6)
    torch.cuda.mem_get_info = lambda: (2**30, 2**30)
    is_file = os.path.isfile  # without its compiled runtime, it takes the one in Python
    with mock.patch(
        "os.path.isfile", lambda path: "libtorchtrt" not in str(path) and is_file(path)
    ):
        import torch_tensorrt
    return torch_tensorrt


def main(name):
    real, types = load_without_a_gpu(), defaultdict(set)

    def in_place_of_an_engine(module, *_, **__):
        for node in module.graph.nodes:
            if node.op == "call_function" and node.all_input_nodes:
                value = node.all_input_nodes[0].meta.get("val")
                types[node.target.__name__.split(".")[0]].add(str(getattr(value, "dtype", "")))
        return module

    real.dynamo._compiler.compile_module = in_place_of_an_engine
    torch_trt._library, torch_trt.DEVICE = lambda: real, "cpu"
    recognizer = torch_trt.compiled_recognizer(library.load_checkpoint(name))
    print(
        json.dumps([recognizer.precisions, {name: sorted(kinds) for name, kinds in types.items()}])
    )


if __name__ == "__main__":
    main(sys.argv[1])
