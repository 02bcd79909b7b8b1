"""The inputs of a clustering method: the validated dataset and a fold of it."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeVar, TypeVarTuple, cast

import numpy as np

from scloo._geometry.pca import FoldPCA, select_pca_solver
from scloo._utils.types import Floats, Ints, Matrix

T = TypeVar("T")
Args = TypeVarTuple("Args")


@dataclass(eq=False)
class _Cache:
    _results: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def get_or_compute(self, compute: Callable[[Self, *Args], T], *args: *Args) -> T:
        """Return `compute(self, *args)`, cached by the function and its arguments. Callers must not modify the result.

        `compute` must be a module-level function, so that it is the same key in every call and worker process.
        """
        return self.shared((compute, *args), lambda: compute(self, *args))

    def evict(self, compute: Callable[..., object], *args: Hashable) -> None:
        """Free the cached result of `compute` for these arguments, if there is one."""
        self.forget((compute, *args))

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached under `key` for all methods. Callers must not modify the result."""
        if key not in self._results:
            self._results[key] = compute()
        return cast("T", self._results[key])

    def forget(self, *keys: Hashable) -> None:
        """Remove the cached results for `keys`."""
        for key in keys:
            self._results.pop(key, None)


@dataclass(eq=False, kw_only=True)
class Dataset(_Cache):
    """Validated, read-only arrays for all cells. An input is `None` unless a method requires it.

    Results cached with `shared` before workers start are sent to them, so they must be picklable.
    """

    n_cells: int
    genes: Matrix = None  # (n_cells, n_genes), restricted to `mask_var`
    all_genes: Matrix = None  # all genes, on the scale of `genes`
    counts: Matrix = None  # all genes, not log-transformed
    embedding: Floats | None = None  # fixed across folds; if `None`, each fold refits a PCA of `genes`
    embeddings: dict[str, Floats] = field(default_factory=dict)  # by key, if `use_rep` lists several
    graph: Matrix = None  # the user's connectivities
    adata: Any = None  # passed only to user-supplied functions
    cut_to_variable_genes: bool = False
    log_base: float = math.e  # of `genes`; the paper uses 2
    n_pcs: int = 50
    n_neighbors: int = 15
    # Requests for fewer components or neighbors than these are served by one PCA or one search of this size.
    shared_n_comps: int = 0
    shared_n_neighbors: int = 0
    graph_metric: str = "euclidean"
    seed: int = 0

    @property
    def pca(self) -> FoldPCA:
        """The PCA of `genes`."""
        return self.get_or_compute(create_pca_solver)


def create_pca_solver(data: Dataset) -> FoldPCA:
    """Create the solver that `Dataset.pca` caches."""
    return select_pca_solver(data.genes)


@dataclass(eq=False)
class Fold(_Cache):
    """The cells of `data` without the ascending indices `removed`. `Fold(data)` is the full-data fit."""

    data: Dataset
    removed: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    name: str = "all"

    @cached_property
    def kept(self) -> Ints:
        """The ascending indices of the retained cells. Labels are in this order."""
        return np.delete(np.arange(self.data.n_cells), self.removed)

    @property
    def n_cells(self) -> int:
        return self.data.n_cells - len(self.removed)

    @property
    def is_whole(self) -> bool:
        """Whether the fold retains all cells."""
        return len(self.removed) == 0

    @property
    def is_fit(self) -> bool:
        """Whether this is the full-data fit, whose labels are stored. Reseeded folds also retain all cells."""
        return self.name == Fold.name

    def get_or_compute_across_reseeds(self, compute: Callable[[Fold, *Args], T], *args: *Args) -> T:
        """Like `get_or_compute`, but the folds that keep all cells share one result, which is cached in `data`."""
        return (self.data if self.is_whole else self).shared((compute, *args), lambda: compute(self, *args))

    def rng(self, *step: object) -> np.random.Generator:
        """Return the random generator for one step in this fold.

        A method or reduction in `step` is identified by its name and parameters, and any other value by its `repr`.
        The seed depends only on `data.seed`, `name` and `step`, so results are independent of workers and of other
        methods.
        """
        step = tuple(getattr(part, "seed_key", part) for part in step)
        identity = repr((self.data.seed, self.name, step)).encode()
        return np.random.default_rng(int.from_bytes(hashlib.blake2b(identity, digest_size=16).digest()))
