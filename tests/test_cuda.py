"""These need a GPU."""

import numpy as np
import pytest
import torch

from foveate.edge.runtime.backends.cuda import Cuda, Resident

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_captured_graph_replays_on_new_contents():
    cuda, like = Cuda(), np.zeros(1000, np.float32)
    source, target = Resident(cuda, like), Resident(cuda, like)

    def enqueue():
        cuda.copy(target.address, source.address, like.nbytes, "DeviceToDevice")
        return True

    graph = cuda.capture(cuda, enqueue)
    for values in np.random.default_rng(0).random((3, 1000), np.float32):
        cuda.copy(source.address, values.ctypes.data, like.nbytes, "HostToDevice")
        cuda.launch(graph)
        assert np.array_equal(target, values)


def test_the_stream_still_works_after_a_capture_that_failed():
    cuda, values = Cuda(), np.arange(10, dtype=np.float32)
    held = Resident(cuda, values)
    assert cuda.capture(cuda, lambda: cuda._api.cudaStreamSynchronize(cuda.stream)) is None
    cuda.copy(held.address, values.ctypes.data, values.nbytes, "HostToDevice")
    assert np.array_equal(held, values)
