"""Leiden and Louvain community detection on the k-nearest-neighbor graph."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar

from scloo._geometry.graph import compute_connectivities, symmetrize_graph
from scloo._geometry.metric_space import resolve_metric_name
from scloo._parallel.cores import get_max_workers
from scloo._parallel.threads import map_threads
from scloo._parallel.workers import map_workers
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.igraph_backend import detect_communities
from scloo._solvers.modularity import ModularityOptimizer
from scloo._utils import size_thresholds
from scloo._utils.docs import fill_docstring
from scloo._utils.param_validation import check_count, check_flag
from scloo._utils.types import Ints, Matrix, Need
from scloo.methods._base import Details, Reduction
from scloo.methods._docs import DOC_GRAPH_PARAMS
from scloo.methods._neighbors import get_fold_neighbors, get_precomputed_neighbors
from scloo.methods._reductions import PCA, ReducedMethod


@dataclass(frozen=True, kw_only=True)
class GraphMethod(ReducedMethod):
    """Base class of methods tuned by resolution. Methods with equal neighbor parameters share one graph per fold."""

    n_neighbors: int | None = None
    metric: str | None = None
    igraph: bool | None = None
    _algorithm: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_neighbors", self.n_neighbors, min_value=2, optional=True)
        resolve_metric_name(self.metric or "euclidean")
        check_flag("igraph", self.igraph or False)

    @property
    def tuned_by(self) -> str:
        return "resolution"

    @property
    def name(self) -> str:
        return self._algorithm if self.reduction.name == "pca" else f"{self.reduction.name}_{self._algorithm}"

    @property
    def needs(self) -> frozenset[Need]:
        return self.reduction.needs | {"graph"}

    @property
    def releases_gil(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        reduction, n_neighbors, metric = self._get_graph_params(data)
        get_precomputed_neighbors(data, reduction, n_neighbors - 1, metric)
        self._get_graph(Fold(data))

    def cluster(self, fold: Fold, settings: Sequence[float]) -> list[Ints]:
        label_cache = fold.get_or_compute(_create_label_cache, self)
        if uncached := [resolution for resolution in settings if resolution not in label_cache]:
            use_igraph = fold.is_fit and self._uses_igraph(fold.data)
            cluster_graph = self._cluster_with_igraph if use_igraph else self._cluster_with_optimizer
            label_cache |= zip(uncached, cluster_graph(fold, uncached), strict=True)
        return [label_cache[resolution] for resolution in settings]

    def details(self, whole: Fold, setting: Any, labels: Ints) -> Details:
        if self._uses_igraph(whole.data):
            return Details(graph=self._get_graph(whole))
        note = f"{self.name} does without igraph, so Scanpy would give other labels, as for another seed."
        return Details(graph=self._get_graph(whole), measures={"own_solver": 1.0}, note=note)

    @abstractmethod
    def _make_igraph_job(self, graph: Matrix, seed: int) -> Callable[[Sequence[float]], list[Ints]]:
        """Return a picklable function that maps resolutions to igraph's labels."""

    @property
    @abstractmethod
    def _solver_options(self) -> tuple[int, bool]:
        """The number of iterations, and whether to run Leiden's refinement phase."""

    def _uses_igraph(self, data: Dataset) -> bool:
        return data.n_cells <= size_thresholds.MAX_CELLS_IGRAPH if self.igraph is None else self.igraph

    def _cluster_with_igraph(self, fold: Fold, resolutions: Sequence[float]) -> list[Ints]:
        """Cluster the full data at each resolution, in worker processes if the workload is large enough."""
        data = fold.data
        job = self._make_igraph_job(self._get_graph(fold), fold.data.seed)
        n_workers = min(len(resolutions), get_max_workers())
        if (
            data.n_cells * (len(resolutions) if n_workers > 1 else 1)
            < size_thresholds.MIN_CELLS_IGRAPH_WORKER_PROCESSES
        ):
            return job(resolutions)
        # Assign round-robin, because high resolutions take longer.
        batches = [resolutions[offset::n_workers] for offset in range(n_workers)]
        labels_by_resolution = dict(zip(chain(*batches), chain(*map_workers(job, batches, n_workers)), strict=True))
        return [labels_by_resolution[resolution] for resolution in resolutions]

    def _cluster_with_optimizer(self, fold: Fold, resolutions: Sequence[float]) -> list[Ints]:
        """Cluster the fold at each resolution, in threads. Low resolutions share the first aggregation level."""
        graph = self._get_graph(fold)
        solver = ModularityOptimizer(symmetrize_graph(graph) if graph is fold.data.graph else graph)
        (n_iterations, refine) = self._solver_options
        negligible_resolution = solver.negligible_resolution
        first_level = (
            solver.compute_first_level(fold.rng(self), refine=refine)
            if min(resolutions) <= negligible_resolution
            else None
        )

        def find_communities(resolution: float) -> Ints:
            rng = fold.rng(self, resolution)
            start = first_level if resolution <= negligible_resolution else None
            return solver.find_communities(resolution, n_iterations, rng, refine=refine, start=start)

        return list(map_threads(find_communities, resolutions))

    def _get_graph_params(self, data: Dataset) -> tuple[Reduction, int, str]:
        return (
            self.reduction,
            self.n_neighbors or data.n_neighbors,
            resolve_metric_name(self.metric or data.graph_metric),
        )

    def _get_graph(self, fold: Fold) -> Matrix:
        """Return the fold's connectivities: the user's graph if cells and parameters match, else a cached new one."""
        data = fold.data
        graph_params = self._get_graph_params(data)
        if fold.is_whole and data.graph is not None and graph_params == (PCA(), data.n_neighbors, data.graph_metric):
            return data.graph
        return fold.get_or_compute_across_reseeds(_build_graph, *graph_params)


def _build_graph(fold: Fold, reduction: Reduction, n_neighbors: int, metric: str) -> Matrix:
    # Scanpy counts a cell among its own neighbors.
    return compute_connectivities(*get_fold_neighbors(fold, reduction, n_neighbors - 1, metric))


def _create_label_cache(fold: Fold, method: GraphMethod) -> dict[float, Ints]:
    """Create the mapping from resolution to labels that `method.cluster` fills for this fold."""
    return {}


@fill_docstring(graph_params=DOC_GRAPH_PARAMS)
@dataclass(frozen=True, kw_only=True)
class Leiden(GraphMethod):
    """Leiden communities (Traag et al. 2019) by modularity, as `scanpy.tl.leiden(flavor="igraph")`. No cell limit.

    sclValid instead optimizes CPM on an unweighted graph of mutual neighbors.

    Parameters
    ----------
    {graph_params}
    n_iterations
        The number of iterations; -1 iterates until convergence.
    """

    n_iterations: int = 2
    _algorithm: ClassVar[str] = "leiden"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_iterations != -1:
            check_count("n_iterations", self.n_iterations)

    def _make_igraph_job(self, graph: Matrix, seed: int) -> Callable[[Sequence[float]], list[Ints]]:
        options = {"objective_function": "modularity", "n_iterations": self.n_iterations}
        return partial(detect_communities, graph, "leiden", options, seed)

    @property
    def citation(self) -> str:
        return "Traag et al. 2019"

    @property
    def _solver_options(self) -> tuple[int, bool]:
        return self.n_iterations, True


@fill_docstring(graph_params=DOC_GRAPH_PARAMS)
@dataclass(frozen=True, kw_only=True)
class Louvain(GraphMethod):
    """Louvain communities (Blondel et al. 2008) by modularity. No cell limit.

    It uses Scanpy's weighted graph, whereas sclValid uses an unweighted graph of mutual neighbors.

    Parameters
    ----------
    {graph_params}
    """

    _algorithm: ClassVar[str] = "louvain"

    def _make_igraph_job(self, graph: Matrix, seed: int) -> Callable[[Sequence[float]], list[Ints]]:
        return partial(detect_communities, graph, "multilevel", {}, seed)

    @property
    def citation(self) -> str:
        return "Blondel et al. 2008"

    @property
    def _solver_options(self) -> tuple[int, bool]:
        return 1, False
