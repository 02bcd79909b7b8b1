"""Reading of unscaled expression values and quality metrics for a sample of each cluster's cells."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from scloo._flags.gene_sets import find_cell_cycle_genes, find_mitochondrial_genes
from scloo._flags.profiles import CellSample
from scloo._input.matrices import describe_layer, get_log_base, read_matrix, sample_probe_cells
from scloo._input.normalization import infer_log_base
from scloo._input.scaling import GeneMatrix, is_scaled
from scloo._utils.arrays import group_indices_by_label, safe_divide
from scloo._utils.types import Bools, Floats, Ints
from scloo._utils.value_scales import find_unlogged_cells

if TYPE_CHECKING:
    from anndata import AnnData

# The sample size per cluster falls from the first number to the second as the total approaches the third.
_MAX_CELLS_PER_CLUSTER = 200
_MIN_CELLS_PER_CLUSTER = 20
_MAX_SAMPLE_SIZE = 5000
# In a smaller panel, a few genes define a cell type, and the total reflects the type rather than the depth.
_MIN_GENES = 200
# With fewer of the cell cycle genes, their share of a difference is not representative.
_MIN_CELL_CYCLE_GENES = 10
# Library sizes are inferred only from values with at least this fraction of zeros. Imputed values have none.
_MIN_ZERO_FRACTION = 0.05
# Each cell alone nearly determines the logarithm base.
_N_LOG_BASE_CELLS = 20
# Column names of Scanpy, Seurat, scater and others, in lower case and without separators.
_LIBRARY_SIZE_COLUMNS = ("totalcounts", "ncounts", "ncountrna", "numi", "numis", "librarysize", "sum")
_DETECTED_GENES_COLUMNS = ("ngenesbycounts", "ngenes", "nfeaturerna", "ngene", "detected")
_MITOCHONDRIAL_COLUMNS = (
    *(prefix + name for prefix in ("pctcounts", "percent", "pct") for name in ("mt", "mito")),
    *(name + suffix for name in ("mt", "mito", "subsetsmito", "subsetsmt") for suffix in ("percent", "frac", "ratio")),
)
_CELL_CYCLE_COLUMNS = ("sscore", "g2mscore")
# Genes stand in for unrecognized symbols if they correlate this strongly with the user's metric.
_MIN_CELL_CYCLE_CORRELATION = 0.3
_MIN_MITOCHONDRIAL_CORRELATION = 0.7
# Relative to the best gene. The markers of a type whose cells often have a high metric correlate less.
_MIN_CORRELATION_RATIO = 0.6
_N_CELL_CYCLE_PROXIES = 75
_N_MITOCHONDRIAL_PROXIES = 15


def sample_cluster_cells(labels: Ints, n_clusters: int, max_cells: int) -> Ints:
    """Return the sorted indices of up to `max_cells` random cells of each cluster. Label -1 is skipped."""
    members = group_indices_by_label(labels.astype(np.int32) + 1, n_clusters + 1)[1:]
    # A generator per cluster makes its sample independent of the other clusters.
    samples = [
        cells if len(cells) <= max_cells else np.random.default_rng(0).choice(cells, max_cells, replace=False)
        for cells in members
    ]
    return np.sort(np.concatenate(samples))


def read_unscaled_rows(
    adata: AnnData, cells: Ints, layer: str | None, *, prefer_all_genes: bool = False
) -> GeneMatrix | None:
    """Return the rows `cells` of the first finite matrix that is not scaled per gene, or `None` if there is none.

    The order is `layer` or `X`, `raw`, and the layer "counts". With `prefer_all_genes`, `raw` comes first if it has
    more genes.
    """
    for stored, var, name in _list_sources(adata, layer, prefer_all_genes=prefer_all_genes):
        try:
            if not is_scaled(GeneMatrix(read_matrix(stored[sample_probe_cells(adata.n_obs)], name), var, name)):
                return GeneMatrix(read_matrix(stored[cells], name), var, name)
        except ValueError:  # missing values, which a run on an embedding does not reject
            continue
    return None


def _list_sources(
    adata: AnnData, layer: str | None, *, prefer_all_genes: bool
) -> Iterator[tuple[Any, pd.DataFrame, str]]:
    """Yield the stored matrix, `var` and name of each non-empty source of `read_unscaled_rows`."""
    sources = [(adata.X if layer is None else adata.layers.get(layer), adata.var, describe_layer(layer))]
    if adata.raw is not None:
        is_first = prefer_all_genes and adata.raw.n_vars > adata.n_vars
        sources.insert(0 if is_first else 1, (adata.raw.X, adata.raw.var, "adata.raw.X"))
    sources.append((adata.layers.get("counts"), adata.var, describe_layer("counts")))
    return (source for source in sources if source[0] is not None and len(source[1]))


def read_cell_sample(
    adata: AnnData, labels: Ints, n_clusters: int, layer: str | None
) -> tuple[CellSample, Ints] | None:
    """Return a sample of each cluster and its labels, or `None` if `adata` has too few unscaled genes.

    `labels` has shape (n_cells,), with -1 for cells to skip.
    """
    max_cells = int(np.clip(_MAX_SAMPLE_SIZE // n_clusters, _MIN_CELLS_PER_CLUSTER, _MAX_CELLS_PER_CLUSTER))
    cells = sample_cluster_cells(labels, n_clusters, max_cells)
    matrix = read_unscaled_rows(adata, cells, layer, prefer_all_genes=True) if len(cells) else None
    if matrix is None or len(matrix.var) < _MIN_GENES:
        return None
    values = _convert_to_linear(sparse.csr_array(matrix.values, dtype=np.float32, copy=True), get_log_base(adata))
    if values.nnz == 0:
        return None
    n_detected = np.diff(values.indptr)
    totals = values.sum(axis=1).astype(np.float64)
    # At this total, a typical detected gene has the value 1, whatever the user's normalization.
    target_sum = np.median(n_detected[n_detected > 0])
    values.data *= np.repeat(safe_divide(np.array(target_sum), totals).astype(np.float32), n_detected)
    obs = adata.obs

    is_mitochondrial = _match_genes(matrix.var, find_mitochondrial_genes)
    for column in matrix.var.filter(["mt", "mito", "MT"]).select_dtypes(bool):
        is_mitochondrial |= matrix.var[column].to_numpy()
    fractions = next(_read_metrics(obs, _MITOCHONDRIAL_COLUMNS, cells), None)
    if fractions is not None:
        fractions = fractions / (100 if fractions.max() > 1 else 1)
        if not is_mitochondrial.any():
            is_mitochondrial = _find_proxy_genes(
                values, fractions, _MIN_MITOCHONDRIAL_CORRELATION, _N_MITOCHONDRIAL_PROXIES
            )
    elif is_mitochondrial.any():
        fractions = values @ is_mitochondrial.astype(np.float32) / target_sum

    is_cell_cycle = _match_genes(matrix.var, find_cell_cycle_genes)
    if is_cell_cycle.sum() < _MIN_CELL_CYCLE_GENES:
        for scores in _read_metrics(obs, _CELL_CYCLE_COLUMNS, cells):
            is_cell_cycle |= _find_proxy_genes(values, scores, _MIN_CELL_CYCLE_CORRELATION, _N_CELL_CYCLE_PROXIES)
    is_cell_cycle &= is_cell_cycle.sum() >= _MIN_CELL_CYCLE_GENES

    detected_genes = next(_read_metrics(obs, _DETECTED_GENES_COLUMNS, cells), n_detected)
    library_sizes = _read_library_sizes(obs, cells, values, target_sum)
    return CellSample(values, library_sizes, detected_genes, fractions, is_mitochondrial, is_cell_cycle), labels[cells]


def _convert_to_linear(values: sparse.csr_array, log_base: float | None) -> sparse.csr_array:
    """Invert the logarithm in the logged rows of `values`, in place. `log_base` is the recorded base, if any."""
    np.maximum(values.data, 0, out=values.data)
    values.eliminate_zeros()
    probe = values[sample_probe_cells(values.shape[0])]
    if values.nnz == 0 or (is_unlogged := find_unlogged_cells(probe)).all():
        return values
    is_logged = np.repeat(~find_unlogged_cells(values), np.diff(values.indptr)) if is_unlogged.any() else slice(None)
    base = infer_log_base(probe[np.flatnonzero(~is_unlogged)[:_N_LOG_BASE_CELLS]], log_base or math.e)
    values.data[is_logged] = np.expm1(values.data[is_logged] * np.float32(math.log(base)))
    return values


def _match_genes(var: pd.DataFrame, find_genes: Callable[[pd.Index], Bools]) -> Bools:
    """Return the mask with most matches among those of `find_genes` on the index and the text columns of `var`."""
    columns = [var.index, *(column for _, column in var.select_dtypes(["object", "category", "string"]).items())]
    return np.array(max((_match_names(tuple(names.to_numpy(object)), find_genes) for names in columns), key=np.sum))


# Each level of a ranking is assessed on the same genes.
@lru_cache(maxsize=16)
def _match_names(names: tuple[object, ...], find_genes: Callable[[pd.Index], Bools]) -> Bools:
    return find_genes(pd.Index(list(map(str, names))))


def _read_metrics(obs: pd.DataFrame, names: Collection[str], cells: Ints) -> Iterator[Floats]:
    """Yield the values at `cells` of the numeric, complete and non-constant columns in `names`, in that order."""
    columns = {re.sub("[^a-z0-9]", "", str(name).lower()): column for name, column in obs.items()}
    for column in (columns[name] for name in names if name in columns):
        if pd.api.types.is_numeric_dtype(column):
            values = column.iloc[cells].to_numpy(np.float64, na_value=np.nan)
            if np.isfinite(values).all() and np.ptp(values) > 0:
                yield values


def _read_library_sizes(obs: pd.DataFrame, cells: Ints, values: sparse.csr_array, target_sum: float) -> Floats | None:
    """Return the counts per cell from `obs`, or else infer them from `values`, whose rows sum to `target_sum`."""
    # Totals that are not integers were computed after normalization.
    for sizes in _read_metrics(obs, _LIBRARY_SIZE_COLUMNS, cells):
        if (sizes == np.rint(sizes)).all():
            return np.maximum(sizes, 1)
    if values.nnz > (1 - _MIN_ZERO_FRACTION) * math.prod(values.shape):
        return None
    # The lowest value of a cell is that of one count.
    sizes = np.ones(len(cells))
    is_detected = np.diff(values.indptr) > 0
    sizes[is_detected] = target_sum / np.minimum.reduceat(values.data, values.indptr[:-1][is_detected])
    return sizes


def _find_proxy_genes(values: sparse.csr_array, metric: Floats, min_correlation: float, max_genes: int) -> Bools:
    """Return a mask of up to `max_genes` columns of `values` that correlate most with `metric`, (n_cells,)."""
    deviations = np.sqrt(np.maximum(values.power(2).mean(axis=0) - values.mean(axis=0) ** 2, 0))
    correlations = safe_divide((metric - metric.mean()) @ values / len(metric), deviations * metric.std())
    ranked = np.sort(correlations)
    return np.asarray(correlations >= max(min_correlation, ranked[-max_genes], _MIN_CORRELATION_RATIO * ranked[-1]))
