"""Conversion of AnnData matrices in any storage format to finite C-ordered or CSR float arrays."""

from __future__ import annotations

import math
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scloo._utils.arrays import as_dense
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Bools, Floats, Ints, Matrix
from scloo._utils.value_scales import (
    estimate_unlogged_fraction,
    is_count_matrix,
    is_log_scale,
    is_partly_centered,
    is_transposed_log_scale,
    iter_value_chunks,
)

if TYPE_CHECKING:
    from anndata import AnnData


class _Default(Enum):
    AS_PCA = 0

    def __repr__(self) -> str:
        return "<as sc.pp.pca>"


AS_PCA = _Default.AS_PCA
_N_PROBE_CELLS = 200
# String forms of booleans produced by R, text files and concatenation.
_BOOLEAN_STRINGS = {"true": True, "1": True, "1.0": True} | dict.fromkeys(("false", "0", "0.0", "nan", "<na>"), False)


def get_layer(adata: AnnData, layer: str | None, argument: str = "layer") -> Any:
    """Return `X` or a layer as stored, without loading it."""
    if layer is not None and layer not in adata.layers:
        raise ValueError(format_choice_error(argument, layer, adata.layers, "a layer of adata"))
    return adata.X if layer is None else adata.layers[layer]


def describe_layer(layer: str | None) -> str:
    """Return the name of `X` or of a layer for use in messages."""
    return "adata.X" if layer is None else f"adata.layers[{layer!r}]"


def get_log_base(adata: AnnData) -> float | None:
    """Return the base recorded by `scanpy.pp.log1p`, or `None` if there is no record."""
    # R and some file formats store a scalar as an array of length 1.
    return float(np.ravel(adata.uns["log1p"].get("base"))[0] or math.e) if "log1p" in adata.uns else None


def is_in_memory(stored: Any) -> bool:
    """Return whether `stored` is a NumPy or SciPy sparse array, as opposed to a backed or lazy one."""
    return isinstance(stored, np.ndarray) or sparse.issparse(stored)


def count_bytes_in_memory(stored: Any) -> int:
    """Return the memory that `stored` occupies in bytes; 0 for a matrix on disk."""
    if sparse.issparse(stored):
        return int(stored.nnz * (stored.dtype.itemsize + 4))
    return stored.nbytes if isinstance(stored, np.ndarray) else 0


def sample_probe_cells(n_cells: int) -> Ints:
    """Return the sorted indices of a fixed random sample of cells, for inexpensive checks."""
    return np.sort(np.random.default_rng(0).choice(n_cells, min(n_cells, _N_PROBE_CELLS), replace=False))


def read_rows(stored: Any, cells: Ints) -> Floats:
    """Return the rows `cells` of a matrix or data frame as a dense array, without validation."""
    rows = getattr(stored, "iloc", stored)[cells]
    return as_dense(rows if sparse.issparse(rows) else np.asarray(rows))


def read_mask(adata: AnnData, mask_var: Any) -> Bools | None:
    """Resolve `mask_var` to a boolean mask as `scanpy.pp.pca` does; `None` means all genes."""
    if mask_var is AS_PCA:
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
    if mask_var is None:
        return None
    name = f"`mask_var`, here adata.var[{mask_var!r}]," if isinstance(mask_var, str) else "`mask_var`"
    if isinstance(mask_var, str):
        if mask_var not in adata.var:
            raise ValueError(format_choice_error("mask_var", mask_var, adata.var.columns, "a column of adata.var"))
        mask_var = adata.var[mask_var]
    mask = np.array([_BOOLEAN_STRINGS.get(str(flag).lower()) for flag in np.ravel(np.asarray(mask_var, object))])
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(
            f"{name} must hold True or False for each of the {adata.n_vars} genes, or name such a column; "
            f"got {len(mask)} {'boolean' if mask.dtype == bool else 'non-boolean'} value(s)."
        )
    if not mask.any():
        raise ValueError(f"{name} selects no gene. Pass `mask_var=None` to use them all.")
    return None if mask.all() else mask


def read_matrix(stored: Any, name: str, mask: Bools | None = None) -> Matrix:
    """Load `stored`, select the columns in `mask` and validate the values. `name` is used in error messages.

    The result may share memory with `stored` and must not be modified.
    """
    if stored is None or 0 in stored.shape:
        raise ValueError(
            f"{name} is empty, but its values are needed. Name a `layer` that holds them. "
            "Alternatively, pass `use_rep` and only methods that cluster an embedding."
        )
    if hasattr(stored, "compute"):
        stored = stored.compute()
    elif hasattr(stored, "to_memory"):
        stored = stored.to_memory()
    matrix: Matrix = sparse.csr_array(stored) if sparse.issparse(stored) else np.asarray(stored)
    if matrix.dtype.kind not in "biuf" or matrix.ndim != 2:
        raise TypeError(
            f"{name} must be a matrix of real numbers, but has type {matrix.dtype} and shape {matrix.shape}."
        )
    if mask is not None:
        matrix = matrix[:, mask]
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    if not sparse.issparse(matrix):
        matrix = np.require(matrix, dtype, ["C", "W"])
    elif matrix.dtype != dtype or not matrix.has_canonical_format or not matrix.data.flags.writeable:
        matrix = matrix.astype(dtype, copy=True)
        matrix.sum_duplicates()
    if n_nonfinite := sum(np.count_nonzero(~np.isfinite(chunk)) for chunk in iter_value_chunks(matrix)):
        raise ValueError(
            f"{name} holds {n_nonfinite:,} NaN or infinite value(s). Remove those cells or genes, or impute them."
        )
    return matrix


def check_not_counts(matrix: Matrix, name: str, unmasked_rows: Floats | None = None) -> None:
    """Raise if any cells of `matrix`, called `name`, are unlogged: clusters would follow sequencing depth or scale.

    If `matrix` holds selected genes, `unmasked_rows` is a sample of its cells with all genes.
    """
    if is_count_matrix(matrix):
        raise ValueError(
            f"{name} holds only whole numbers, so it looks like raw counts. Normalise and log it first "
            "(sc.pp.normalize_total and sc.pp.log1p, or scloo.pp.log_normalize), or name a logged `layer`. "
            "To use these values as they are, pass `allow_counts=True`."
        )
    fraction = estimate_unlogged_fraction(matrix)
    # Genes that were selected for their dispersion can look linear although all genes together look logged.
    if fraction == 1 and unmasked_rows is not None and is_log_scale(unmasked_rows):
        return
    # To cluster genes, users transpose logged data, whose rows then have a heavy tail.
    if fraction > 0 and is_transposed_log_scale(matrix):
        return
    if fraction == 1:
        problem = "does not look logged: its values are distributed like corrected or normalised counts"
    elif fraction > 0:
        problem = f"mixes different scales: about {fraction:.1%} of the cells do not look logged"
    elif is_partly_centered(matrix):
        problem = "mixes different scales: only some cells are centred, as by sc.pp.scale"
    else:
        return
    raise ValueError(
        f"{name} {problem}. Run sc.pp.normalize_total and sc.pp.log1p on the counts of all cells, or name a logged "
        "`layer`. To use these values as they are, pass `allow_counts=True`."
    )


def check_not_constant(matrix: Matrix, name: str) -> Matrix:
    """Return `matrix`, or raise if all its rows are identical."""
    # The first rows nearly always differ, which avoids a pass over the full matrix.
    if not any((rows.max(axis=0) != rows.min(axis=0)).sum() for rows in (matrix[:4], matrix)):
        raise ValueError(
            f"The cells of {name} are all the same, so there is nothing to cluster. Check `layer` and `use_rep`."
        )
    return matrix
