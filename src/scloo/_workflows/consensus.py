"""The computation of `tl.consensus_cluster`: consensus clustering (Monti et al. 2003) at each size."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scloo._parallel.cores import map_tasks
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.consensus import CDF_THRESHOLDS, iter_consensus_matrices
from scloo._utils.messages import RunLog
from scloo._utils.types import Floats, Ints
from scloo._workflows.memory import MemoryCost, Workload
from scloo.methods._base import Method
from scloo.methods._perturbation import Resampling, cluster_resamples
from scloo.methods._tuning import get_tuning


class ConsensusAtK(NamedTuple):
    """The stored results for one number of clusters."""

    condensed: Floats  # the consensus matrix, in SciPy's condensed form
    tree: Floats  # SciPy linkage matrix
    labels: Ints
    item_consensus: Floats


@dataclass(frozen=True)
class ConsensusResult:
    """The in-memory output of a consensus run, before `_store` writes it to an AnnData."""

    matrix_cells: Ints
    by_n_clusters: dict[int, ConsensusAtK]
    sizes: pd.DataFrame
    cdf: pd.DataFrame
    clusters: pd.DataFrame

    @property
    def degenerate_sizes(self) -> list[int]:
        """The sizes at which the tree is cut at height 0, separating cells that no resample separated."""
        return [size for size, at_k in self.by_n_clusters.items() if at_k.tree[1 - size, 2] == 0]

    @property
    def suggested_size(self) -> int:
        """The non-degenerate size with the lowest proportion of ambiguous clustering (PAC); the largest if tied."""
        return int(self.sizes["pac"].drop(self.degenerate_sizes).iloc[::-1].idxmin())


def make_consensus_workload(n_cells: int, method: Method, sizes: Sequence[int], resampling: Resampling) -> Workload:
    """Return the description of a consensus run for the memory estimate."""
    n_labels = resampling.n_resamples * n_cells
    n_pairs = min(resampling.n_matrix_cells, n_cells) ** 2 // 2
    costs = [
        MemoryCost("the resamples", "Lower `n_resamples`, or pass fewer `sizes`", n_labels * (8 + 4 * len(sizes))),
        MemoryCost("the matrices", "Lower `n_matrix_cells`, or pass fewer `sizes`", n_pairs * (40 + 4 * len(sizes))),
    ]
    return Workload(methods={method.name: method}, sizes=sizes, extra_costs=costs)


def run_consensus(
    data: Dataset, method: Method, sizes: Sequence[int], resampling: Resampling, log: RunLog
) -> tuple[ConsensusResult, dict[str, Any]]:
    """Cluster the resamples at each of `sizes`, and return the result and the parameters to store."""
    full_data = Fold(data)
    n_cells = data.n_cells
    method.check(data, sizes)
    method.prepare(data)
    tuning = get_tuning(method)
    settings = tuning.find_settings(full_data, sizes)
    if not settings:
        raise ValueError(f"No resolution gave {method.name} exactly {sizes} clusters. Change `sizes`.")
    if missing_sizes := [size for size in sizes if size not in settings]:
        log.warn(f"No resolution gave {method.name} exactly {missing_sizes} clusters; these `sizes` are skipped.")
    log(
        f"Clustering {resampling.n_resamples} copies ({resampling.perturbation}) of {n_cells:,} cells by {method.name}."
    )
    if n_cells > resampling.n_matrix_cells:
        log(f"The consensus matrices cover a sample of {resampling.n_matrix_cells:,} cells; every cell gets a label.")
    map_resamples = partial(
        map_tasks, n_cells=n_cells, use_threading=method.releases_gil, unit="resample" if log.show_progress else None
    )
    resample_labels = cluster_resamples(method, full_data, settings, resampling, map_resamples)
    result = summarize_resamples(resample_labels, list(settings), resampling.sample_matrix_cells(full_data))
    _check_informative(result, method.name, log)
    return result, asdict(resampling) | {
        "method": method.name,
        "method_params": json.dumps(method.parameters, default=str),
        "sizes": list(settings),
        "resolutions": list(settings.values()) if tuning.accepts_resolutions else None,
    }


def _check_informative(result: ConsensusResult, method: str, log: RunLog) -> None:
    """Raise if all sizes are degenerate. Warn if some are, or if the PAC is 0 at every size."""
    if degenerate_sizes := result.degenerate_sizes:
        problem = f"At sizes {degenerate_sizes}, the resamples of {method} agree on fewer clusters than that."
        if len(degenerate_sizes) == len(result.sizes):
            raise ValueError(f"{problem} Lower `sizes`, or check that the method uses its size.")
        log.warn(f"{problem} The additional clusters are arbitrary, so those sizes are not suggested.")
    elif len(result.sizes) > 1 and not result.sizes["pac"].any():
        log.warn(
            "PAC is 0 at every size (no pair of cells is ambiguous), so the largest size is suggested. "
            "Try larger `sizes`, or a stronger perturbation, such as a lower `fraction`."
        )


def summarize_resamples(resample_labels: Ints, sizes: Sequence[int], matrix_cells: Ints) -> ConsensusResult:
    """Compute the consensus matrices of the cells at indices `matrix_cells`, and their summary tables.

    `resample_labels` has shape (n_sizes, n_resamples, n_cells). `sizes` must be ascending.
    """
    by_size = {}
    cdfs = []
    pacs = []
    consensus = []
    for matrix in iter_consensus_matrices(resample_labels, sizes, matrix_cells):
        item_consensus = matrix.compute_item_consensus().astype(np.float32)
        by_size[matrix.n_clusters] = ConsensusAtK(
            matrix.condensed.astype(np.float32), matrix.tree, matrix.labels, item_consensus
        )
        cdfs.append(matrix.cdf)
        pacs.append(matrix.pac)
        consensus.append(matrix.compute_cluster_consensus())
    cdf = pd.DataFrame(
        {
            "n_clusters": np.repeat(sizes, len(CDF_THRESHOLDS)),
            "consensus": np.tile(CDF_THRESHOLDS, len(sizes)),
            "cdf": np.concatenate(cdfs),
        }
    )
    clusters = pd.DataFrame(
        {
            "n_clusters": np.repeat(sizes, sizes),
            "cluster": [str(label) for size in sizes for label in range(size)],
            "size": np.concatenate([np.bincount(at_k.labels) for at_k in by_size.values()]),
            "consensus": np.concatenate(consensus),
        }
    )
    return ConsensusResult(
        matrix_cells, by_size, _compute_cdf_areas(sizes, np.array(cdfs)).assign(pac=pacs), cdf, clusters
    )


def _compute_cdf_areas(sizes: Sequence[int], cdfs: Floats) -> pd.DataFrame:
    """Return the area under each consensus CDF, and its relative increase (Monti et al. 2003).

    `cdfs` has shape (n_sizes, n_thresholds). `delta_area` is the area itself at size 2, and NaN where the preceding
    size is not in `sizes`.
    """
    areas = pd.Series(cdfs[:, 1:].mean(axis=1), pd.Index(sizes, name="n_clusters"))
    previous_areas = areas.reindex(areas.index - 1).to_numpy()
    delta = (areas / previous_areas - 1).where(areas.index > 2, areas)
    return pd.DataFrame({"area": areas, "delta_area": delta})
