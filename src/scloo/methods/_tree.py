"""The `Tree` method, and the cached graph that it is built on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from scloo._geometry.neighbors import NeighborSearch
from scloo._resampling.fold import Dataset, Fold
from scloo._separation.cluster_tree import ClusterTree, build_cluster_tree
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils import constants
from scloo._utils.types import Ints
from scloo.methods._base import Details, Reduction
from scloo.methods._neighbors import get_fold_neighbors, get_precomputed_neighbors
from scloo.methods._reductions import ReducedMethod
from scloo.methods._tuning import TreeCut
from scloo.methods._weighted_pca import WeightedPCA


@dataclass(frozen=True, kw_only=True)
class Tree(ReducedMethod):
    """Nested clusterings in which a type of 20 cells and one of 20,000 can both be found. No cell limit.

    Leiden micro-clusters are merged by centroid distance over graph connectivity. The level `r1` has nearly the highest
    modularity, less any split that one population explains as well. The levels `r0.5` and `r2` keep the splits that
    cost twice and half as much to merge. With `sizes`, the tree is cut at those numbers of clusters instead.

    Parameters
    ----------
    reduction
        The reduction that computes the coordinates to cluster. Neighbors are found by the metric of your graph.
    """

    reduction: Reduction = field(default_factory=WeightedPCA)

    @property
    def tuned_by(self) -> str:
        return "level"

    @property
    def name(self) -> str:
        return "tree" if self.reduction.name in ("weighted_pca", "pca") else f"{self.reduction.name}_tree"

    @property
    def releases_gil(self) -> bool:
        return True

    def prepare(self, data: Dataset) -> None:
        super().prepare(data)
        get_precomputed_neighbors(data, self.reduction, constants.N_NEIGHBORS, data.graph_metric)

    def cluster(self, fold: Fold, settings: Sequence[int | TreeCut]) -> list[Ints]:
        tree = self.get_tree(fold)
        sizes = [tree.count_clusters(cut.resolution) if isinstance(cut, TreeCut) else cut for cut in settings]
        return [tree.compute_labels(size) for size in sizes]

    def details(self, whole: Fold, setting: int | TreeCut, labels: Ints) -> Details:
        return Details(tree=self.get_tree(whole))

    def get_tree(self, fold: Fold) -> ClusterTree:
        """Return the cached tree of the fold's cells."""
        if fold.is_fit:
            return fold.data.get_or_compute(_build_full_data_tree, self)
        return fold.get_or_compute(_build_tree, self)

    def get_graph(self, fold: Fold) -> NeighborGraph:
        """Return the graph on which the fold's tree is built. Only that of all cells is cached."""
        reduction = self.reduction.get_equivalent(fold.data)
        if fold.is_whole:
            return fold.get_or_compute_across_reseeds(_build_graph, reduction)
        return _build_graph(fold, reduction)


def _build_full_data_tree(data: Dataset, method: Tree) -> ClusterTree:
    return _build_tree(Fold(data), method)


def _build_tree(fold: Fold, method: Tree) -> ClusterTree:
    return build_cluster_tree(method.get_graph(fold), fold.rng(method))


def _build_graph(fold: Fold, reduction: Reduction) -> NeighborGraph:
    metric = fold.data.graph_metric
    neighbor_lists = get_fold_neighbors(fold, reduction, constants.N_NEIGHBORS, metric)
    return NeighborGraph.from_embedding(
        reduction.embed(fold), NeighborSearch(fold.data.n_cells, metric), neighbor_lists
    )
