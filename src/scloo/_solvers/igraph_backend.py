"""Seeded igraph community detection. Worker processes import only this module, so its imports are minimal."""

from __future__ import annotations

import random
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from scloo._utils.types import Array, Ints, Matrix

# igraph has one random generator per process.
_GENERATOR_LOCK = threading.Lock()


class _ScanpyGenerator:
    """The random stream that `scanpy.tl.leiden` passes to igraph for the same seed on the same platform."""

    def __init__(self, seed: int) -> None:
        self._state = np.random.RandomState(seed)
        self.gauss = self._state.normal
        self.random = self._state.random_sample
        # Scanpy masks `tomaxint`, which returns a C long: 31 random bits on Windows, 63 elsewhere. The iterator avoids
        # a Python frame per call. igraph always requests 32 bits, and `next` takes that argument as an unused default.
        self.getrandbits = partial(next, map((0xFFFFFFFF).__and__, iter(self._state.tomaxint, None)))

    def randint(self, low: int, high: int) -> int:
        return int(self._state.randint(low, high + 1))


@contextmanager
def _defer_sigint() -> Iterator[None]:
    """Defer SIGINT: if a Python handler raises during Leiden, igraph 1.0 frees an invalid pointer and aborts."""
    # A native handler, for which `getsignal` returns None, raises no Python exception and could not be restored.
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


def _as_memoryview(values: Array) -> memoryview:
    """Return a view that igraph reads element by element. It converts arrays to lists, at ten times the memory."""
    return np.ascontiguousarray(values).view(values.dtype.type).data


def detect_communities(
    graph: Matrix, algorithm: str, options: Mapping[str, Any], seed: int, resolutions: Sequence[float]
) -> list[Ints]:
    """Return the labels from igraph's `community_<algorithm>` for each of `resolutions`."""
    import igraph

    # Scanpy passes both directions of each edge. Summing them yields the same clusters at half the cost.
    edges = (sparse.triu(graph, format="csr").astype(np.float64) + sparse.tril(graph, -1).T).tocoo(copy=False)
    network = igraph.Graph(graph.shape[0], zip(_as_memoryview(edges.row), _as_memoryview(edges.col), strict=True))
    detect = partial(getattr(network, f"community_{algorithm}"), weights=_as_memoryview(edges.data), **options)
    del edges
    all_labels: list[Ints] = []
    for resolution in resolutions:
        with _GENERATOR_LOCK, _defer_sigint():
            igraph.set_random_number_generator(_ScanpyGenerator(seed))
            try:
                all_labels.append(np.array(detect(resolution=resolution).membership, np.int32))
            finally:
                igraph.set_random_number_generator(random)
    return all_labels
