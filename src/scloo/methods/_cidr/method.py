"""CIDR as a clustering method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy

from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.linkage import cut_linkage
from scloo._utils.param_validation import check_count
from scloo._utils.types import Floats, Ints, Need
from scloo._utils.value_scales import is_log_scale
from scloo.methods._all_genes import warn_if_gene_subset
from scloo.methods._base import Method
from scloo.methods._cidr.coordinates import compute_coordinates
from scloo.methods._cidr.dissimilarity import Dissimilarities

_MAX_CELLS = 3000


@dataclass(frozen=True, kw_only=True)
class CIDR(Method):
    """CIDR (Lin, Troup and Ho 2017): Ward's clustering on a dissimilarity that imputes likely dropouts.

    It uses the counts of all genes, from `counts_layer` or else `adata.layers["counts"]`. RPKM, FPKM and TPM are also
    accepted; log-transformed or scaled values are rejected. It is designed for deeply sequenced cells: each needs a
    gene with about 8 counts or more. It is deterministic, and each fold refits every step. Time is cubic, so the limit
    is 3,000 cells.

    It warns if the data appear to be subset to variable genes. Densities are estimated as in R 4.2. sclValid passes
    CIDR log-transformed values, which it transforms again.

    Parameters
    ----------
    n_comps
        The number of principal coordinates, capped by the number available. By default each fold selects it at the
        elbow of the eigenvalues, by CIDR's rule.
    """

    n_comps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("n_comps", self.n_comps, optional=True)

    @property
    def citation(self) -> str:
        return "Lin et al. 2017"

    @property
    def name(self) -> str:
        return "cidr"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({"counts"})

    @property
    def max_cells(self) -> int:
        return _MAX_CELLS

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        is_scaled = data.counts.min() < 0
        if is_scaled or is_log_scale(data.counts):
            problem = "include negative ones" if is_scaled else "are all small and fractional, so they look logged"
            raise ValueError(
                f"CIDR requires counts (or RPKM, FPKM or TPM), but the values {problem}. Set `counts_layer` to the "
                "counts, or store them before normalizing: adata.layers['counts'] = adata.X.copy()."
            )
        warn_if_gene_subset(data, "CIDR")

    def prepare(self, data: Dataset) -> None:
        _get_dissimilarities(data)

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        return cut_linkage(fold.get_or_compute(_build_tree, self.n_comps), settings)


def _get_dissimilarities(data: Dataset) -> Dissimilarities:
    return data.get_or_compute(Dissimilarities)


def _build_tree(fold: Fold, n_comps: int | None) -> Floats:
    coordinates = compute_coordinates(_get_dissimilarities(fold.data).compute_squared(fold), n_comps)
    return np.asarray(hierarchy.linkage(coordinates, "ward"))
