"""Lazy reading and validation of the expression matrix."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scloo._input.matrices import (
    AS_PCA,
    check_not_constant,
    check_not_counts,
    count_bytes_in_memory,
    describe_layer,
    get_layer,
    is_in_memory,
    read_mask,
    read_matrix,
    read_rows,
    sample_probe_cells,
)
from scloo._input.options import InputOptions
from scloo._utils.messages import RunLog
from scloo._utils.mixed_normalization import find_mixed_normalization
from scloo._utils.types import Floats, Matrix

if TYPE_CHECKING:
    from anndata import AnnData


class ExpressionReader:
    """Reader of the layer and gene mask resolved by `InputOptions.resolve_gene_defaults`."""

    def __init__(self, adata: AnnData, options: InputOptions, log: RunLog) -> None:
        self._options = options
        self._log = log
        self._is_scale_checked = options.allow_counts
        self.stored_matrix = get_layer(adata, self._options.layer)
        self._mask = read_mask(adata, self._options.mask_var)
        self.n_genes = adata.n_vars if self._mask is None else int(self._mask.sum())
        self.name = describe_layer(self._options.layer)
        self.is_in_memory = is_in_memory(self.stored_matrix) and adata.n_vars > 0

    @property
    def params(self) -> dict[str, Any]:
        mask_var = "highly_variable" if self._options.mask_var is AS_PCA else self._options.mask_var
        is_named = isinstance(mask_var, str) and self._mask is not None
        return {"layer": self._options.layer, "mask_var": mask_var if is_named else self._mask}

    @property
    def estimated_bytes(self) -> int:
        """The estimated size of the masked matrix. A matrix on disk is assumed to take one byte per entry."""
        if self.stored_matrix is None or self.n_genes == 0:
            return 0
        if not self.is_in_memory:
            return int(self.stored_matrix.shape[0] * self.n_genes)
        rows = self.stored_matrix[sample_probe_cells(self.stored_matrix.shape[0])]
        return int(
            count_bytes_in_memory(rows if self._mask is None else rows[:, self._mask])
            / rows.shape[0]
            * self.stored_matrix.shape[0]
        )

    @cached_property
    def unchecked_genes(self) -> Matrix:
        """The masked matrix, (n_cells, n_genes), without the log-scale check; for comparison with a stored PCA."""
        return check_not_constant(read_matrix(self.stored_matrix, self.name, self._mask), self.name)

    def read_genes(self) -> Matrix:
        """Return the masked matrix, (n_cells, n_genes), validated to be log-scaled unless `allow_counts` is set."""
        return self._check_log_scale(self.unchecked_genes)

    def read_all_genes(self) -> Matrix:
        """Return the matrix as `read_genes` does, but without the gene mask."""
        return self._check_log_scale(
            self.unchecked_genes if self._mask is None else read_matrix(self.stored_matrix, self.name)
        )

    def _check_log_scale(self, matrix: Matrix) -> Matrix:
        if not self._is_scale_checked:
            rows = None
            if self.is_in_memory:
                rows = np.nan_to_num(read_rows(self.stored_matrix, sample_probe_cells(self.stored_matrix.shape[0])))
            check_not_counts(matrix, self.name, None if self._mask is None else rows)
            if rows is not None:
                self._validate_normalization(rows)
            self._is_scale_checked = True
            self._warn_on_empty_cells(matrix)
        return matrix

    def _validate_normalization(self, rows: Floats) -> None:
        """Raise if the sampled `rows`, which hold all genes as totals need, were normalized differently."""
        if mixed := find_mixed_normalization(rows):
            bases = ", ".join(f"{base:.3g}" for base in np.unique(mixed.bases[~np.isnan(mixed.bases)]))
            raise ValueError(
                f"{self.name} mixes different scales: its cells were normalised to totals from "
                f"{np.nanmin(mixed.totals):,.0f} to {np.nanmax(mixed.totals):,.0f}, and logged with base {bases}. "
                "Run sc.pp.normalize_total and sc.pp.log1p on the counts of all cells together. "
                "To use these values as they are, pass `allow_counts=True`."
            )

    def _warn_on_empty_cells(self, matrix: Matrix) -> None:
        is_empty = np.diff(matrix.indptr) == 0 if sparse.issparse(matrix) else ~matrix.any(axis=1)
        if is_empty.any():
            self._log.warn(
                f"{is_empty.sum():,} cell(s), the first at position {is_empty.argmax()}, are zero in all genes in use "
                f"of {self.name}, and may form a cluster of their own. Remove them, as with sc.pp.filter_cells."
            )
