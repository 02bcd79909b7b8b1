"""Clustering methods and dimensionality reductions, as immutable parameter objects."""

from scloo._resampling.fold import Dataset, Fold
from scloo.methods._adapters import Estimator
from scloo.methods._base import Details, Method, Reduction
from scloo.methods._cidr import CIDR
from scloo.methods._consensus import Consensus
from scloo.methods._graph import Leiden, Louvain
from scloo.methods._hierarchical import Hierarchical
from scloo.methods._kmeans import KMeans
from scloo.methods._kmedoids import KMedoids
from scloo.methods._nmf import NMF
from scloo.methods._pcareduce import PcaReduce
from scloo.methods._raceid import RaceID
from scloo.methods._reductions import PCA, Genes
from scloo.methods._som import SOM
from scloo.methods._sweep import Sweep
from scloo.methods._tree import Tree
from scloo.methods._tsne import TSNE
from scloo.methods._weighted_pca import WeightedPCA

__all__ = [
    "CIDR",
    "NMF",
    "PCA",
    "SOM",
    "TSNE",
    "Consensus",
    "Dataset",
    "Details",
    "Estimator",
    "Fold",
    "Genes",
    "Hierarchical",
    "KMeans",
    "KMedoids",
    "Leiden",
    "Louvain",
    "Method",
    "PcaReduce",
    "RaceID",
    "Reduction",
    "Sweep",
    "Tree",
    "WeightedPCA",
]
