"""Spreads work that releases the interpreter, such as ONNX Runtime's, over the cores."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
BATCH = 32  # bounds both the outcomes that wait in memory and the delay of Ctrl-C


def in_parallel(
    function: Callable[[Item], Outcome], items: Iterable[Item], most_threads: int = 8
) -> Iterator[Outcome]:
    stream = iter(items)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, most_threads)) as pool:
        while batch := list(itertools.islice(stream, BATCH)):
            yield from pool.map(function, batch)
