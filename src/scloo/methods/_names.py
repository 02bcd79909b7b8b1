"""Conversion of a name, an estimator or a function to a `Method`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from scloo._utils.messages import format_choice_error
from scloo.methods._adapters import Estimator, Function
from scloo.methods._base import Method, Reduction
from scloo.methods._cidr import CIDR
from scloo.methods._graph import Leiden, Louvain
from scloo.methods._hierarchical import Hierarchical
from scloo.methods._kmeans import KMeans
from scloo.methods._kmedoids import KMedoids
from scloo.methods._nmf import NMF
from scloo.methods._pcareduce import PcaReduce
from scloo.methods._raceid import RaceID
from scloo.methods._reductions import PCA, Genes
from scloo.methods._som import SOM
from scloo.methods._tree import Tree
from scloo.methods._tsne import TSNE
from scloo.methods._weighted_pca import WeightedPCA

# Every `<reduction>_<clusterer>` is a valid name. Without a prefix, the reduction is PCA.
_REDUCTIONS: dict[str, Callable[[], Reduction]] = {
    "pca": PCA,
    "weighted_pca": WeightedPCA,
    "tsne": TSNE,
    "genes": Genes,
}
_CLUSTERERS: dict[str, Callable[..., Method]] = {
    "kmeans": KMeans,
    "ward": Hierarchical,
    "ward_d": partial(Hierarchical, linkage="ward.D"),
    "single": partial(Hierarchical, linkage="single"),
    "complete": partial(Hierarchical, linkage="complete"),
    "average": partial(Hierarchical, linkage="average"),
    "centroid": partial(Hierarchical, linkage="centroid"),
    "kmedoids": KMedoids,
    "som": SOM,
    "leiden": Leiden,
    "louvain": Louvain,
    "tree": Tree,
}
_STANDALONE_METHODS: dict[str, Callable[[], Method]] = {
    "pcareduce_s": partial(PcaReduce, merge="sample"),
    "pcareduce_m": partial(PcaReduce, merge="max"),
    "raceid": RaceID,
    "cidr": CIDR,
    "nmf": NMF,
}
PAPER_METHODS = {
    "pkm": "pca_kmeans",
    "phc": "pca_ward",
    "tkm": "tsne_kmeans",
    "thc": "tsne_ward",
    "prs": "pcareduce_s",
    "prm": "pcareduce_m",
    "rid": "raceid",
    "cidr": "cidr",
}


def _build_name_table() -> dict[str, Callable[[], Method]]:
    combinations = {
        f"{reduction_name}_{clusterer_name}": partial(clusterer, reduction=reduction())
        for reduction_name, reduction in _REDUCTIONS.items()
        for clusterer_name, clusterer in _CLUSTERERS.items()
    }
    factories = _STANDALONE_METHODS | _CLUSTERERS | combinations
    return factories | {alias: factories[name] for alias, name in PAPER_METHODS.items()}


def as_base_method(
    method_spec: Any, argument: str, extra_names: Mapping[str, Callable[[], Method]] | None = None
) -> Method:
    """Convert a name, a method, an estimator or a function to a `Method`.

    `argument` is the parameter name for error messages. `extra_names` maps additional names to factories.
    """
    if isinstance(method_spec, str):
        factories = {**_build_name_table(), **(extra_names or {})}
        if method_spec.strip().lower() not in factories:
            raise ValueError(format_choice_error(argument, method_spec, factories))
        return factories[method_spec.strip().lower()]()
    if isinstance(method_spec, type):
        raise TypeError(
            f"`{argument}` contains the class {method_spec.__name__}. Pass an instance: {method_spec.__name__}()."
        )
    if isinstance(method_spec, Method):
        return method_spec
    if hasattr(method_spec, "get_params"):
        return Estimator(estimator=method_spec)
    if callable(method_spec):
        return Function(function=method_spec)
    raise TypeError(
        f"`{argument}`: {method_spec!r} is not a name, an object from scloo.methods, "
        "a scikit-learn clusterer or a function."
    )
