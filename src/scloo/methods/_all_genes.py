"""Input checks for the methods that read expression values directly."""

from __future__ import annotations

from scloo._resampling.fold import Dataset
from scloo._utils.messages import emit_warning
from scloo._utils.types import Bools, Ints, Matrix


def check_non_negative(matrix: Matrix, method: str) -> None:
    """Raise `ValueError` if `matrix` has negative values, which indicate scaled expression."""
    if (minimum := matrix.min()) < 0:
        raise ValueError(
            f"{method} requires unscaled log expression >= 0, but the input has negative values (min={minimum:.3g}). "
            "Set `layer` to the values from before sc.pp.scale, or pass adata.raw.to_adata()."
        )


def warn_if_gene_subset(data: Dataset, method: str) -> None:
    """Warn if `data` appears to be subset to variable genes, because `method` expects all genes."""
    if data.cut_to_variable_genes:
        emit_warning(
            f"{method} expects all genes, but `adata` appears to be subset to highly variable genes. "
            "Pass an object with all genes; `mask_var` selects genes for the other methods."
        )


def check_cells_usable(is_unusable: Bools, cells: Ints, problem: str) -> None:
    """Raise `ValueError` with the count and first index of the `cells` for which `is_unusable` is true."""
    if is_unusable.any():
        raise ValueError(
            f"{is_unusable.sum():,} cell(s), the first at position {cells[is_unusable.argmax()]}, {problem}"
        )
