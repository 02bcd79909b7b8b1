"""Detection of per-gene scaling or centering, and recovery of the unscaled values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scloo._input.matrices import read_matrix, read_rows, sample_probe_cells
from scloo._utils.arrays import as_dense
from scloo._utils.types import Matrix

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

# Squared gene means over mean squares: about 0 after centering, even with clipping, and above 0.1 for log values.
_MAX_CENTERED_RATIO = 0.05
# Ratio of pooled to separate squared means: 0 for subsets of one centered matrix, >= 0.5 for equal-sized unrelated
# ones.
_MAX_POOLED_RATIO = 0.05
# Absolute tolerance on zeros restored by inverting float32 scaling.
_ZERO_TOLERANCE = 1e-4
# `max_value=10` clips less than this fraction of centered values (Chebyshev). Clipped values cannot be restored.
_MAX_CLIPPED_FRACTION = 0.01


@dataclass(frozen=True)
class GeneMatrix:
    """A validated cells-by-genes matrix, its gene annotations, and its name in messages."""

    values: Matrix
    var: pd.DataFrame
    name: str

    def select_genes(self, genes: pd.Index) -> Matrix:
        """Return the columns named `genes`, in that order. Each must occur once in `var`."""
        indices = self.var.index.get_indexer_for(genes)
        return self.values[:, indices] if sparse.issparse(self.values) else self.values.take(indices, axis=1)


def is_scaled(matrix: GeneMatrix) -> bool:
    """Return whether `matrix` has negative values, or is the result of `sc.pp.scale(zero_center=False)`."""
    if matrix.values.min() < 0:
        return True
    if not _has_scaling_record(matrix):
        return False
    observed = read_rows(matrix.values, sample_probe_cells(matrix.values.shape[0])).std(axis=0)
    return bool(np.abs(observed - 1)[observed > 0].sum() < np.abs(observed - matrix.var["std"])[observed > 0].sum())


def have_common_origin(reference: GeneMatrix, query: GeneMatrix, genes: pd.Index) -> bool:
    """Return whether two scaled matrices are comparable in `genes`: scaled together, or not centered."""
    pair = reference, query
    if all(map(_has_scaling_record, pair)):
        return np.allclose(reference.var.loc[genes, ["mean", "std"]], query.var.loc[genes, ["mean", "std"]])
    matrices = [matrix.select_genes(genes) for matrix in pair]
    cell_counts = np.array([matrix.shape[0] for matrix in matrices])
    means = np.array([matrix.mean(axis=0, dtype=np.float64) for matrix in matrices])
    mean_squares = np.array([(matrix**2).sum() for matrix in matrices]) / cell_counts
    if ((means**2).sum(axis=1) > _MAX_CENTERED_RATIO * mean_squares).all():
        return True
    weights = cell_counts / cell_counts.sum()
    return bool(np.median((weights @ means) ** 2) < _MAX_POOLED_RATIO * np.median(weights @ means**2))


def recover_unscaled(dataset: AnnData, argument: str, scaled: GeneMatrix) -> GeneMatrix:
    """Return the first unscaled matrix of `dataset`, or else invert `sc.pp.scale`. `argument` names `dataset`."""
    for stored, var, name in _list_alternatives(dataset, argument):
        if name != scaled.name and not is_scaled(matrix := GeneMatrix(read_matrix(stored, name), var, name)):
            return matrix
    clipped_count = (scaled.values == scaled.values.max()).sum()
    if _has_scaling_record(scaled) and clipped_count < _MAX_CLIPPED_FRACTION * np.prod(scaled.values.shape):
        values = as_dense(scaled.values) * scaled.var["std"].to_numpy()
        if values.min() < 0:
            values += scaled.var["mean"].to_numpy()
        # Residuals stay negative: their gene means were lost before scaling.
        if values.min() > -_ZERO_TOLERANCE:
            values[values < _ZERO_TOLERANCE] = 0
            return replace(scaled, values=values, name=f"{scaled.name} with sc.pp.scale undone")
    raise ValueError(
        f"{scaled.name} is centred or scaled per gene, as by sc.pp.scale, sc.pp.regress_out or Pearson residuals, "
        "but not together with the other dataset. Such values depend on the cell types in each dataset, so the "
        f"two are on different scales. Store log-normalised values or counts in {argument}.raw or "
        f"{argument}.layers['counts'], or name them in `layer` and `other_layer`. "
        "To compare the values as they are, pass `check_scale=False`."
    )


def _has_scaling_record(matrix: GeneMatrix) -> bool:
    return {"mean", "std"} <= set(matrix.var.columns)


def _list_alternatives(dataset: AnnData, argument: str) -> Iterator[tuple[Any, pd.DataFrame, str]]:
    """Yield the stored matrix, `var` and name of each conventional location of expression values."""
    if dataset.raw is not None:
        yield dataset.raw.X, dataset.raw.var, f"{argument}.raw.X"
    if "counts" in dataset.layers:
        yield dataset.layers["counts"], dataset.var[[]], f"{argument}.layers['counts']"
    if dataset.X is not None:
        yield dataset.X, dataset.var, f"{argument}.X"
