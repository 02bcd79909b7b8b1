"""Estimation of a run's peak memory from array shapes, and of the number of workers that fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

from scloo._parallel.cores import use_cores
from scloo._parallel.memory import get_available_memory, get_memory_limit
from scloo._parallel.workers import count_workers, get_dask_client, resolve_n_jobs
from scloo._utils import size_thresholds
from scloo._utils.messages import RunLog
from scloo.methods._base import Method
from scloo.methods._tuning import get_tuning
from scloo.metrics import _sample

GB = 10**9
# Measured: a process with its libraries loaded.
_PROCESS_BYTES = 300_000_000
# Measured, per neighbor of a cell: the neighbor lists and graph, and igraph's working memory.
_GRAPH_BYTES_PER_EDGE = 30
_IGRAPH_BYTES_PER_EDGE = 87
# Bytes per n_cells ** 2. Methods with `max_cells` above the threshold keep condensed distances, the others several
# square matrices.
_CONDENSED_CELL_LIMIT = 5000
_CONDENSED_BYTES_PER_PAIR = 8
_SQUARE_BYTES_PER_PAIR = 40
# Assumed for the default sizes, which depend on the data.
_TYPICAL_SIZES = range(2, 25)
_SUBSAMPLE_HINT = "subsample with sc.pp.sample"


class MemoryCost(NamedTuple):
    """One component of the memory estimate, with a `hint` on how to reduce it."""

    description: str
    hint: str
    shared_bytes: float = 0  # held for the whole run, and once more in each worker process
    task_bytes: float = 0  # held per worker during one step; steps are sequential, so the maximum counts


@dataclass(frozen=True, kw_only=True)
class InputShape:
    """The dimensions and byte sizes of the input."""

    n_cells: int
    n_genes: int  # of `mask_var`
    n_dimensions: int
    n_neighbors: int
    input_bytes: int  # of the matrices that the user has in memory
    gene_bytes: int  # of the selected genes once read; 0 if they are not read


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The parameters of a run that affect its memory use."""

    methods: Mapping[str, Method]
    sizes: Sequence[int]  # empty: selected from the data
    n_resolutions: int | None = None  # None: one per size
    space: str = "embedding"
    extra_costs: Sequence[MemoryCost] = ()  # specific to one function of `tl`

    @property
    def use_threading(self) -> bool:
        """Whether tasks can run in threads instead of processes."""
        return all(method.releases_gil for method in self.methods.values())


@dataclass(frozen=True, kw_only=True)
class MemoryRequest(InputShape, Workload):
    """The input shape and workload of a run."""

    def estimate_costs(self) -> list[MemoryCost]:
        """Return the components of the run's memory use."""
        n_cells = self.n_cells
        dense_gene_bytes = 8 * self.n_cells * self.n_genes
        is_estimated = _sample.is_estimated(n_cells)
        embedding_bytes = 8 * n_cells * min(self.n_dimensions, max(self.n_genes, n_cells))
        n_candidates, n_clusters = self._count_candidates()
        n_sampled = (
            min(n_cells, _sample.SAMPLE_SIZE + _sample.MIN_SAMPLES_PER_CLUSTER * n_clusters // 10)
            if is_estimated
            else n_cells
        )
        sum_bytes = 8 * n_sampled * n_clusters
        label_bytes = 4 * n_cells * n_candidates
        scatter_bytes = (
            4 * min(n_cells, self.n_genes, size_thresholds.MAX_ORDER_CACHED_SCATTER) ** 2 if self.gene_bytes else 0
        )
        costs = [
            *self.extra_costs,
            MemoryCost(
                "the embedding",
                f"Lower `n_pcs`, or {_SUBSAMPLE_HINT}",
                embedding_bytes * (1 if is_estimated else 3),
                3 * embedding_bytes,
            ),
            MemoryCost(
                "the genes",
                "Select fewer with `mask_var`, or pass `use_rep`",
                self.gene_bytes + scatter_bytes,
                4 * scatter_bytes,
            ),
            MemoryCost(
                f"about {n_candidates:,} candidates with {n_clusters:,} clusters",
                "Pass fewer or smaller `sizes` and `resolutions`, or fewer `methods`",
                3 * label_bytes + sum_bytes,
                6 * label_bytes + 2 * sum_bytes,
            ),
        ]
        if self.space == "expression":
            hint = "Pass `space='embedding'`, or select fewer genes with `mask_var`"
            costs.append(
                MemoryCost("distances between dense genes", hint, dense_gene_bytes * (1 if is_estimated else 3))
            )
        variants = [variant for method in self.methods.values() for variant, _ in method.variants.values()]
        neighbor_counts = {
            getattr(variant, "n_neighbors", None) or self.n_neighbors
            for variant in variants
            if "graph" in variant.needs
        }
        for n_neighbors in neighbor_counts:
            n_edges = n_cells * min(n_cells, n_neighbors)
            hint = f"Lower `n_neighbors`, use 'pca_kmeans' in `methods`, or {_SUBSAMPLE_HINT}"
            costs.append(
                MemoryCost(
                    f"the graph of {n_neighbors} neighbours",
                    hint,
                    _GRAPH_BYTES_PER_EDGE * n_edges,
                    _IGRAPH_BYTES_PER_EDGE * n_edges,
                )
            )
        for name, method in self.methods.items():
            method_bytes = _estimate_quadratic_bytes(n_cells, method.max_cells)
            # A method that reads genes without an embedding densifies them.
            method_bytes += 3 * dense_gene_bytes if method.needs - {"graph"} == {"genes"} else 0
            method_bytes += self.input_bytes if "adata" in method.needs else 0
            costs.append(MemoryCost(name, f"Remove it from `methods`, or {_SUBSAMPLE_HINT}", task_bytes=method_bytes))
        return costs

    def _count_candidates(self) -> tuple[int, int]:
        """Estimate the number of candidates, and their total number of clusters."""
        sizes = [
            size
            for method in self.methods.values()
            for size in get_tuning(method).estimate_cluster_counts(self.sizes or _TYPICAL_SIZES, self.n_resolutions)
        ]
        return len(sizes), sum(sizes)


def _estimate_quadratic_bytes(n_cells: int, cell_limit: int | None) -> float:
    """Estimate the bytes of a method's pairwise matrices from its `max_cells`; 0 if it has no limit."""
    if cell_limit is None:
        return 0
    return (_CONDENSED_BYTES_PER_PAIR if cell_limit > _CONDENSED_CELL_LIMIT else _SQUARE_BYTES_PER_PAIR) * n_cells**2


def reserve_resources(request: MemoryRequest, n_jobs: int | None, log: RunLog) -> AbstractContextManager[None]:
    """Return a context that limits the workers to those that fit in memory.

    Raise `MemoryError`, naming the largest component, if the run does not fit with one worker.
    """
    costs = request.estimate_costs()
    required_bytes = _estimate_peak_bytes(request, 1)
    limit_bytes = get_memory_limit()
    if required_bytes > limit_bytes:
        largest = max(costs, key=lambda cost: cost.shared_bytes + cost.task_bytes)
        largest_bytes = largest.shared_bytes + largest.task_bytes
        raise MemoryError(
            f"This run on {request.n_cells:,} cells needs about {required_bytes / GB:,.1f} GB, "
            f"but at most {limit_bytes / GB:,.1f} GB can be allocated. "
            f"The largest part, {largest_bytes / GB:,.1f} GB, is for {largest.description}. {largest.hint}."
        )
    n_workers = count_workers(n_jobs)
    if not get_dask_client():
        n_workers = count_workers_within_memory(request, n_workers, log, is_default=resolve_n_jobs(n_jobs) is None)
    return use_cores(n_jobs, max_workers=n_workers)


def count_workers_within_memory(request: MemoryRequest, n_requested: int, log: RunLog, *, is_default: bool) -> int:
    """Return the largest worker count, from 1 to `n_requested`, that fits in the available memory.

    If `n_jobs` was not set (`is_default`), a large run is also limited to a total of 3 times its input plus 2 GB.
    """
    available = get_available_memory()
    default_budget = 2 * request.input_bytes + 2 * GB - _PROCESS_BYTES

    def count_within_limit(limit: float) -> int:
        return next((count for count in range(n_requested, 1, -1) if _estimate_peak_bytes(request, count) <= limit), 1)

    n_fitting = count_within_limit(available)
    count = (
        min(n_fitting, count_within_limit(default_budget))
        if is_default and _sample.is_estimated(request.n_cells)
        else n_fitting
    )
    if count < n_fitting:
        peak_gigabytes = _estimate_peak_bytes(request, n_fitting) / GB
        log(
            f"Running {count} fold(s) at a time to spare memory; "
            f"`n_jobs={n_fitting}` is faster, in up to {peak_gigabytes:.1f} GB."
        )
    elif count < n_requested:
        log(f"Running {count} fold(s) at a time, as more would not fit in the {available / GB:.1f} GB that are free.")
    return count


def _estimate_peak_bytes(request: MemoryRequest, n_workers: int) -> float:
    """Estimate the peak bytes that a run with `n_workers` adds to this process and its input."""
    costs = request.estimate_costs()
    shared_bytes = sum(cost.shared_bytes for cost in costs)
    task_bytes = max(cost.task_bytes for cost in costs)
    return shared_bytes + n_workers * (
        task_bytes if request.use_threading or n_workers == 1 else _PROCESS_BYTES + shared_bytes + task_bytes
    )
