"""Picks the runtime and the precision for this device. Nothing serves before it is checked."""

import contextlib
import hashlib
import platform
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from foveate.edge.errors import BundleError, FoveateError
from foveate.edge.files import cache_folder, write_bytes
from foveate.edge.progress import log
from foveate.edge.runtime.backends import replay
from foveate.edge.runtime.bundle import Bundle, Variant
from foveate.edge.runtime.steps import Backend, Graph, Graphs, Tensors, chained, cumulative_costs
from foveate.edge.telemetry.board import detect
from foveate.edge.telemetry.sysroot import read_text, sysroot

BACKENDS = ("auto", "cpu", "tensorrt")
TIMED_RUNS = 7
CORES = "sys/devices/system/cpu"


class Runtime(Protocol):
    name: str
    batch: int  # steps that it runs side by side
    identity: str  # changes with whatever may change its results or its speed

    def open(self, bundle: Bundle, file: str) -> Graph: ...


class Loaded(NamedTuple):
    variant: Variant
    backend: Backend
    runtime: Runtime


class Refitted:
    """Moves each stop logit back to where the float model has it."""

    def __init__(self, backend: Backend, lines: dict[str, tuple[float, float]]) -> None:
        self._backend, self._lines = backend, lines

    def run(self, graph: str, inputs: Tensors) -> Tensors:
        outputs = self._backend.run(graph, inputs)
        if graph not in self._lines:
            return outputs
        gain, offset = self._lines[graph]
        return {**outputs, "stop": gain * outputs["stop"] + offset}


def check_backend(name: str) -> str:
    if name.lower() not in BACKENDS:
        raise FoveateError(f"There is no backend {name!r}. Choose from {', '.join(BACKENDS)}.")
    return name.lower()


def check_onnx_runtime() -> None:
    """Some releases abort on import while cores are offline. Only a child can find that out."""
    present, online = (read_text(sysroot() / CORES / name) for name in ("present", "online"))
    if present == online or "onnxruntime" in sys.modules:
        return
    if subprocess.run([sys.executable, "-c", "import onnxruntime"], capture_output=True).returncode:
        raise FoveateError(
            f"This ONNX Runtime cannot load while only cores {online} of {present} are online. "
            "Use a `jetson` bundle, which runs on TensorRT, or a power mode with every core."
        )


def runtime_for(bundle: Bundle, backend: str, threads: int) -> Runtime:
    backend, for_jetson = check_backend(backend), bundle.manifest.target == "jetson"
    if backend == "auto":
        backend = "tensorrt" if for_jetson and detect(sysroot()).target == "jetson" else "cpu"
        if for_jetson and backend == "cpu":
            log.warning("This is not a Jetson, so %s runs on the CPU, and slowly.", bundle.folder)
    if backend == "cpu":
        check_onnx_runtime()
        from foveate.edge.runtime.backends.ort import Ort

        return Ort(threads)
    if not for_jetson:
        raise FoveateError(
            f"TensorRT needs a `jetson` bundle, and {bundle.folder} is for "
            f"`{bundle.manifest.target}`. Make one with `foveate quantize --target jetson`."
        )
    from foveate.edge.runtime.backends.tensorrt import TensorRt

    return TensorRt()


def _opened(bundle: Bundle, runtime: Runtime, variant: Variant, name: str) -> Graph:
    file, classifier = variant.graphs[name].file, variant.graphs[name].classifier
    encoder = runtime.open(bundle, file)
    return chained(encoder, runtime.open(bundle, classifier) if classifier else None)


def _checked(bundle: Bundle, runtime: Runtime, variant: Variant, name: str) -> Graph:
    graph = _opened(bundle, runtime, variant, name)
    reference = replay.read_reference(bundle.folder / variant.reference, name)
    replay.check(Graphs({name: graph}), reference, {name: variant.graphs[name].allowed})
    return graph


def _memo(kind: str, bundle: Bundle, runtime: Runtime, *more: str) -> Path:
    key = repr((sorted(bundle.manifest.checksums.items()), runtime.identity, *more)).encode()
    return cache_folder() / kind / hashlib.sha256(key).hexdigest()[:24]


def _on_demand(bundle: Bundle, runtime: Runtime, variant: Variant) -> Loaded:
    """A check costs more than one picture does, so this machine makes each only once."""

    @cache
    def opened(name: str) -> Graph:
        if (memo := _memo("passed", bundle, runtime, platform.node(), variant.name, name)).exists():
            return _opened(bundle, runtime, variant, name)
        try:
            graph = _checked(bundle, runtime, variant, name)
        except BundleError as error:
            raise BundleError(f"{bundle.folder} failed its check: {error}.") from None
        with contextlib.suppress(OSError):
            write_bytes(memo, b"")
        return graph

    graphs = {name: lambda inputs, name=name: opened(name)(inputs) for name in variant.graphs}
    return Loaded(variant, Graphs(graphs), runtime)


def _passing(bundle: Bundle, runtime: Runtime, variants: list[Variant]) -> Iterator[Loaded]:
    for variant in variants:
        try:
            graphs = {name: _checked(bundle, runtime, variant, name) for name in variant.graphs}
        except BundleError as error:
            log.warning("Not using %s with %s: %s.", variant.name, runtime.identity, error)
        else:
            yield Loaded(variant, Graphs(graphs), runtime)


def _frame_ms(bundle: Bundle, loaded: Loaded) -> float:
    """The mean frame's time in the graphs, at the default tau."""
    times = {}
    for graph, (case, *_) in replay.read_reference(
        bundle.folder / loaded.variant.reference
    ).items():
        runs = []
        for _ in range(TIMED_RUNS):
            started = time.perf_counter()
            for output in loaded.backend.run(graph, case.inputs).values():
                output.__array__()  # waits for a GPU
            runs.append(1000 * (time.perf_counter() - started))
        times[graph] = min(runs)
    glance, *fixated = cumulative_costs(bundle.manifest.geometry, times)
    total = glance
    if fixated:
        total += loaded.variant.table.default_row.fixations * (fixated[0] - glance)
    log.info(
        "%s takes %.2f ms a frame with %s.", loaded.variant.name, total, loaded.runtime.identity
    )
    return total


def _fastest(bundle: Bundle, runtime: Runtime, rivals: list[Variant]) -> Loaded | None:
    """They are timed once for each bundle and runtime."""
    memo = _memo("fastest", bundle, runtime)
    with contextlib.suppress(OSError):
        known = [variant for variant in rivals if variant.name.encode() == memo.read_bytes()]
        if loaded := next(_passing(bundle, runtime, known), None):
            return loaded
    best = min(_passing(bundle, runtime, rivals), key=lambda l: _frame_ms(bundle, l), default=None)  # noqa: E741
    if best:
        with contextlib.suppress(OSError):
            write_bytes(memo, best.variant.name.encode())
    return best


def load(
    bundle: Bundle, backend: str, precision: str | None, threads: int, lazily: bool = False
) -> Loaded:
    """On the bundle's own target its fastest variant, and elsewhere its first that passes."""
    runtime, variants = runtime_for(bundle, backend, threads), bundle.manifest.variants
    if precision:
        names = ", ".join(variant.name for variant in variants)
        if not (variants := [v for v in variants if v.name == precision.lower()]):
            raise FoveateError(f"{bundle.folder} has no precision {precision!r}, only {names}.")
    rivals, loaded = [variant for variant in variants if not variant.reserve], None
    on_arm = bundle.manifest.target == "pi" and platform.machine() in ("aarch64", "arm64")
    if lazily and len(variants) == 1:  # there is no other to fall back on
        loaded = _on_demand(bundle, runtime, variants[0])
    elif len(rivals) > 1 and (on_arm or runtime.name == "tensorrt"):
        loaded = _fastest(bundle, runtime, rivals)
        variants = [variant for variant in variants if variant.reserve]
    if not (loaded := loaded or next(_passing(bundle, runtime, variants), None)):
        raise BundleError(
            f"{bundle.folder} failed its check with {runtime.identity}, so it will not be used."
        )
    lines = {name: graph.stop for name, graph in loaded.variant.graphs.items() if graph.stop}
    return loaded._replace(backend=Refitted(loaded.backend, lines)) if lines else loaded
