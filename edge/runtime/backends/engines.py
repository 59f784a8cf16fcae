"""TensorRT engines, built on the device from a bundle's ONNX and kept for the next start."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

import msgspec

from foveate.edge.errors import BundleError
from foveate.edge.files import SHARED_CACHE, cache_folder, write_bytes
from foveate.edge.progress import log

PROGRESS_EVERY_S = 10


class _Stamp(msgspec.Struct):
    """The first line of a cached file."""

    tensorrt: str
    gpu: str
    checksum: str


def _logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors[:] = [*errors[-2:], message]

    return Logger()


def _monitor(trt: Any, name: str) -> Any:
    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}
            self.started = self.logged = time.monotonic()

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            self.steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            if (now := time.monotonic()) - self.logged >= PROGRESS_EVERY_S:
                self.logged, seconds = now, now - self.started
                steps = self.steps.get(phase_name)
                log.info("%s: %s, %d of %s (%d s)", name, phase_name, step + 1, steps, seconds)
            return True

        def phase_finish(self, phase_name: str) -> None:
            self.steps.pop(phase_name, None)

    return Monitor()


class Engines:
    def __init__(self, trt: Any, gpu: str) -> None:
        self._trt, self._gpu, self.folder = trt, gpu, cache_folder() / "engines"
        self.errors: list[str] = []  # TensorRT's calls return None or False, and log the cause
        self._logger = _logger(trt, self.errors)
        self._runtime = trt.Runtime(self._logger)

    def get(self, graph: Path, checksum: str) -> Any:
        path = self.folder / f"{checksum}.engine"
        content, fault = self._read(path)
        if not content and (shared := os.environ.get(SHARED_CACHE)):
            content, shared_fault = self._read(Path(shared, self.folder.name, path.name))
            fault = fault or shared_fault
        if content and (engine := self._runtime.deserialize_cuda_engine(content)):
            return engine
        if content:
            fault = f"TensorRT cannot load it: {self.cause()}"
        reason = f"again, because {fault}" if fault else "once; it may take minutes"
        log.warning("Building the engine for %s %s.", graph.name, reason)
        content = self._build(graph)
        if not (engine := self._runtime.deserialize_cuda_engine(content)):
            raise BundleError(f"the new engine for {graph.name} does not load: {self.cause()}")
        self._write(path, content)
        return engine

    def cause(self) -> str:
        return "; ".join(self.errors) or "no reason was given"

    def _stamp(self, content: bytes) -> _Stamp:
        return _Stamp(self._trt.__version__, self._gpu, hashlib.sha256(content).hexdigest())

    def _write(self, path: Path, content: bytes) -> None:
        write_bytes(path, msgspec.json.encode(self._stamp(content)) + b"\n" + content)

    def _read(self, path: Path) -> tuple[bytes, str]:
        """Its content, or else what is wrong with it, if it exists."""
        if not path.exists():
            return b"", ""
        line, _, content = path.read_bytes().partition(b"\n")
        try:
            found, wanted = msgspec.json.decode(line, type=_Stamp), self._stamp(content)
        except (msgspec.DecodeError, UnicodeError):
            return b"", "the cached one is damaged"
        if found.tensorrt != wanted.tensorrt:
            return (
                b"",
                f"it was built with TensorRT {found.tensorrt}, and this is {wanted.tensorrt}",
            )
        if found.gpu != wanted.gpu:
            return b"", f"it was built for {found.gpu}, and this is {wanted.gpu}"
        return (content, "") if found == wanted else (b"", "the cached one is truncated or damaged")

    def _build(self, graph: Path) -> bytes:
        trt = self._trt
        self.errors.clear()
        builder = trt.Builder(self._logger)
        # Precision comes from the graph alone. From 11 on there is no other way, nor a flag.
        is_ten = trt.__version__.startswith("10.")
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if is_ten else 0
        network = builder.create_network(flags)
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse(graph.read_bytes()):
            errors = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
            raise BundleError(f"TensorRT cannot parse {graph.name}: {errors}")
        config, timings = builder.create_builder_config(), self.folder / "timing.cache"
        cache = config.create_timing_cache(self._read(timings)[0])
        config.set_timing_cache(cache, False)
        config.progress_monitor = monitor = _monitor(trt, graph.name)
        built = builder.build_serialized_network(network, config)
        if built is None:
            raise BundleError(f"TensorRT cannot build {graph.name}: {self.cause()}")
        log.info("Built %s in %d s.", graph.name, time.monotonic() - monitor.started)
        self._write(timings, bytes(config.get_timing_cache().serialize()))
        return bytes(built)
