"""CIDR's input: sparse log2 tags per million (TPM), sorted within each cell."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scloo._utils.types import Floats, Ints, Matrix
from scloo.methods._all_genes import check_cells_usable


def compute_log_tpm(counts: Floats | float, totals: Floats | float) -> Floats:
    """Return log2(TPM + 1). Search bounds and data both use this function, so equal counts compare equal."""
    return np.asarray(np.log2(counts / totals * 1e6 + 1))


class SortedLogTPM:
    """Non-zero log2(TPM + 1) values in CSR layout, sorted by value within each cell.

    `values`, `genes` and `starts` correspond to CSR's `data`, `indices` and `indptr`, so a cell's entries between two
    thresholds are a slice. `totals` holds the library sizes, and `by_gene` the `(n_genes, n_cells)` CSR matrix.
    """

    def __init__(self, counts: Matrix) -> None:
        self.n_cells, self.n_genes = counts.shape
        by_cell = sparse.csr_array(counts, dtype=np.float64, copy=True)
        by_cell.sum_duplicates()
        by_cell.eliminate_zeros()
        n_expressed = np.diff(by_cell.indptr)
        check_cells_usable(
            n_expressed == 0, np.arange(self.n_cells), "have no counts. Remove them with sc.pp.filter_cells."
        )
        self.starts: Ints = by_cell.indptr.astype(np.int32, copy=False)
        self.values: Floats = by_cell.data
        self.genes: Ints = by_cell.indices.astype(np.int32, copy=False)
        self.totals = np.empty(self.n_cells)
        for cell in range(self.n_cells):
            entries = self.get_cell_slice(cell)
            expressed = self.values[entries]
            order = expressed.argsort()
            self.totals[cell] = expressed.sum()
            self.values[entries] = compute_log_tpm(expressed[order], self.totals[cell])
            self.genes[entries] = self.genes[entries][order]
        self.by_gene = sparse.csr_array((self.values, self.genes, self.starts), shape=counts.shape).T.tocsr()

    def get_cell_slice(self, cell: int) -> slice:
        """Return the slice of a cell's entries in `values` and `genes`."""
        return slice(self.starts[cell], self.starts[cell + 1])

    def find_first_at_least(self, thresholds: Floats) -> Ints:
        """Return the index in `values` of each cell's first entry that is >= its threshold."""
        offsets = [
            self.values[self.get_cell_slice(cell)].searchsorted(threshold) for cell, threshold in enumerate(thresholds)
        ]
        return np.asarray(self.starts[:-1] + np.array(offsets))

    def count_genes_excluding(self, removed: Ints) -> int:
        """Count the genes that are expressed in at least one cell outside `removed`."""
        n_expressing = np.diff(self.by_gene.indptr)
        for cell in removed:
            n_expressing[self.genes[self.get_cell_slice(cell)]] -= 1
        return int(np.count_nonzero(n_expressing))
