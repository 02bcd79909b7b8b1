"""Consensus clustering as a `Method`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.consensus import iter_consensus_matrices
from scloo._utils.types import Ints, Need
from scloo.methods._base import Details, Method
from scloo.methods._hierarchical import Hierarchical
from scloo.methods._names import as_base_method
from scloo.methods._perturbation import Resampling, cluster_resamples
from scloo.methods._reductions import Genes
from scloo.methods._tuning import get_tuning

_DEFAULT_METHOD = Hierarchical(reduction=Genes(), linkage="average", metric="correlation")


@dataclass(frozen=True, kw_only=True)
class Consensus(Resampling, Method):
    """Consensus clustering (Monti et al. 2003) of a base method over perturbed copies of the data.

    Every fold is resampled, so this takes `n_resamples` times as long as the base method and is never a default. It
    has the base method's cell limit. It adds `pac` to the measures table and `consensus` to the clusters table.
    For the consensus matrices, run :func:`scloo.tl.consensus_cluster`.

    Parameters
    ----------
    method
        The base method, in any form that `methods` accepts. Defaults to that of ConsensusClusterPlus: average
        linkage on one minus Pearson's correlation between cells, over the genes of `mask_var`. A graph method searches
        a resolution for each size in each fold, and fails if there is none.
    perturbation, n_resamples, fraction, noise, n_matrix_cells
        As in :func:`scloo.tl.consensus_cluster`.
    """

    method: Any = _DEFAULT_METHOD

    def __post_init__(self) -> None:
        Method.__post_init__(self)
        Resampling.__post_init__(self)
        object.__setattr__(self, "method", as_base_method(self.method, "method"))
        self.check_method(self.method)

    @property
    def citation(self) -> str:
        return "Monti et al. 2003"

    @property
    def name(self) -> str:
        return "consensus" if self.method == _DEFAULT_METHOD else f"consensus_{self.method.name}"

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset(self.method.needs)

    @property
    def max_cells(self) -> int | None:
        return self.method.max_cells  # type: ignore[no-any-return]

    @property
    def parameters(self) -> dict[str, Any]:
        resampling_parameters = {field.name: getattr(self, field.name) for field in fields(Resampling)}
        return {"method": self.method.name, **self.method.parameters, **resampling_parameters}

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        self.method.check(data, sizes)

    def prepare(self, data: Dataset) -> None:
        self.method.prepare(data)

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        base_settings = get_tuning(self.method).find_settings(fold, settings)
        if missing_sizes := [size for size in settings if size not in base_settings]:
            raise ValueError(
                f"No resolution of {self.method.name} yields exactly {missing_sizes} clusters. Change `sizes`."
            )
        runs = cluster_resamples(self.method, fold, base_settings, self)
        labels = []
        for matrix in iter_consensus_matrices(runs, settings, self.sample_matrix_cells(fold)):
            labels.append(matrix.labels)
            if fold.is_whole:
                self._get_details_cache(fold)[matrix.n_clusters] = Details(
                    measures={"pac": matrix.pac}, per_cluster={"consensus": matrix.compute_cluster_consensus()}
                )
        return labels

    def details(self, whole: Fold, setting: int, labels: Ints) -> Details:
        return self._get_details_cache(whole)[setting]

    def _get_details_cache(self, fold: Fold) -> dict[int, Details]:
        # Keyed by identity, because a user's method may be unhashable.
        return fold.get_or_compute(_create_details_cache, id(self))


def _create_details_cache(fold: Fold, method_id: int) -> dict[int, Details]:
    """Create the mapping from size to details that `Consensus.cluster` fills for this fold."""
    return {}
