"""The little of the CUDA runtime that TensorRT leaves to its caller."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from foveate.edge.errors import FoveateError


class Cuda:
    """One stream on the first GPU. Its memory is freed with it.

    Threads take turns under `lock`, since they share the stream and each step's buffers.
    """

    def __init__(self) -> None:
        try:
            self._api: Any = import_module("cuda.bindings.runtime")
        except ImportError:
            raise FoveateError(
                "TensorRT needs the cuda-bindings package, of the same major version as CUDA. "
                "`foveate deploy` installs it."
            ) from None
        # By default a thread that waits for the GPU spins, and so burns a core.
        self._call("cudaSetDeviceFlags", self._api.cudaDeviceScheduleBlockingSync)
        properties = self._call("cudaGetDeviceProperties", 0)
        name = properties.name.split(b"\0")[0].decode()
        self.gpu = f"{name} (SM {properties.major}.{properties.minor})"
        self.stream, self.lock = self._call("cudaStreamCreate"), threading.Lock()
        self._spare: dict[int, list[int]] = defaultdict(list)
        self._release(self, "cudaStreamDestroy", self.stream)

    def _call(self, name: str, *arguments: object) -> Any:
        try:
            code, *values = getattr(self._api, name)(*arguments)
        except RuntimeError as error:  # the driver's library is missing
            raise FoveateError(f"The GPU cannot be used: {error}") from None
        if code != self._api.cudaError_t.cudaSuccess:
            raise FoveateError(f"The GPU cannot be used: {name} gave {code.name}.")
        return values[0] if values else None

    def _release(self, owner: object, name: str, handle: object) -> None:
        weakref.finalize(owner, getattr(self._api, name), handle).atexit = False

    def allocate(self, owner: object, size: int) -> int:
        address = self._call("cudaMalloc", max(size, 1))
        self._release(owner, "cudaFree", address)
        return int(address)

    def borrow(self, owner: object, size: int) -> int:
        """Like `allocate`, for each frame: the memory is kept for the next borrower."""
        spare = self._spare[size]
        address = spare.pop() if spare else self.allocate(self, size)
        weakref.finalize(owner, spare.append, address).atexit = False
        return address

    def copy(self, target: int, source: int, size: int, direction: str) -> None:
        """Host memory is pageable, so CUDA has taken its contents when an upload returns."""
        kind = getattr(self._api.cudaMemcpyKind, f"cudaMemcpy{direction}")
        self._call("cudaMemcpyAsync", target, source, size, kind, self.stream)

    def wait(self) -> None:
        self._call("cudaStreamSynchronize", self.stream)

    def capture(self, owner: object, enqueue: Callable[[], bool]) -> Any:
        """What `enqueue` puts on the stream, as a CUDA graph. None if it cannot be captured."""
        mode = self._api.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self.stream, mode)
        enqueued = enqueue()
        code, graph = self._api.cudaStreamEndCapture(self.stream)
        if code != self._api.cudaError_t.cudaSuccess:
            self._api.cudaGetLastError()  # clears it
            return None
        executable = self._call("cudaGraphInstantiate", graph, 0) if enqueued else None
        self._call("cudaGraphDestroy", graph)
        if enqueued:
            self._release(owner, "cudaGraphExecDestroy", executable)
        return executable

    def launch(self, executable: object) -> None:
        self._call("cudaGraphLaunch", executable, self.stream)


class Resident:
    """A tensor that stays on the GPU from one step to the next. No later step overwrites it."""

    def __init__(self, cuda: Cuda, like: np.ndarray) -> None:
        self._cuda, self.shape, self.dtype = cuda, like.shape, like.dtype
        self.address = cuda.borrow(self, like.nbytes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        host = np.empty(self.shape, self.dtype)
        with self._cuda.lock:
            self._cuda.copy(host.ctypes.data, self.address, host.nbytes, "DeviceToHost")
            self._cuda.wait()
        return host.astype(dtype or self.dtype, copy=False)
