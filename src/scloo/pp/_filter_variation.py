"""The variation filter of classical class discovery."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from scloo._input.matrices import get_log_base
from scloo._utils.arrays import as_dense
from scloo._utils.types import Floats
from scloo._utils.value_scales import is_log_scale
from scloo.pp._common import read_unscaled, subset_genes

if TYPE_CHECKING:
    from anndata import AnnData


# Relative tolerance, so that a gene exactly at a threshold passes despite float32 rounding of its logarithm.
_TOLERANCE_FACTOR = 1 + 2e-6


def filter_variation(
    adata: AnnData,
    *,
    min_fold_change: float = 3.0,
    min_difference: float = 5.0,
    floor: float = 1.0,
    layer: str | None = None,
    logged: bool | None = None,
    key_added: str = "varies",
    subset: bool = False,
    copy: bool = False,
) -> AnnData | None:
    """Flag the genes whose maximum exceeds their minimum by both a fold change and an absolute difference.

    The thresholds apply on the linear scale, so a log transform is inverted first. A single cell can determine a gene's
    range, whereas `scanpy.pp.highly_variable_genes` uses all cells. A sparse matrix stays sparse.

    Parameters
    ----------
    adata
        Normalised values, logged or not, but not scaled. A view is converted to an actual AnnData.
    min_fold_change
        The minimum ratio of a gene's maximum to its minimum.
    min_difference
        The minimum difference between them, in normalised counts. Increase it for deeply sequenced cells.
    floor
        Smaller values are clipped to `floor`, so that zeros do not produce infinite ratios.
    layer
        The layer to read instead of `X`.
    logged
        Whether the values are log(x + 1), in the base in `adata.uns["log1p"]` (e if there is none). By default this
        is inferred from the values.
    key_added
        The column of `var` to write. Pass its name as `mask_var` to scloo or Scanpy.
    subset
        Also drop the genes that do not pass.
    copy
        Return a modified copy instead of modifying `adata`.

    Returns
    -------
    The copy, or `None`. Sets the boolean `var[key_added]`.

    Examples
    --------
    The first gene fails `min_fold_change`, and the second fails `min_difference`.

    >>> import anndata, numpy as np, scloo
    >>> adata = anndata.AnnData(np.array([[100.0, 0.0, 2.0], [200.0, 4.0, 40.0]]))
    >>> scloo.pp.filter_variation(adata, min_fold_change=3, min_difference=5)
    >>> adata.var["varies"].tolist()
    [False, False, True]
    """
    _check_limit("min_fold_change", min_fold_change, 1)
    _check_limit("min_difference", min_difference, 0)
    _check_limit("floor", floor, 0)
    if not isinstance(key_added, str):
        raise TypeError(f"`key_added` must be a name for a column of adata.var, not {key_added!r}.")
    matrix = read_unscaled(adata, layer)

    extremes = np.array([as_dense(extreme).ravel() for extreme in (matrix.min(axis=0), matrix.max(axis=0))])
    if is_log_scale(matrix) if logged is None else logged:
        extremes = _invert_log1p(extremes, get_log_base(adata) or math.e)
    minima, maxima = np.maximum(extremes, floor)
    is_variable = (maxima > 0) & (
        maxima * _TOLERANCE_FACTOR >= np.maximum(minima * min_fold_change, minima + min_difference)
    )
    if not is_variable.any():
        raise ValueError(
            f"No gene passes: the largest difference is {(maxima - minima).max():.3g}. "
            f"Decrease `min_difference` ({min_difference}), `min_fold_change` ({min_fold_change}) or `floor` ({floor})."
        )

    gene_mask = is_variable if subset else np.ones_like(is_variable)
    result = subset_genes(adata, gene_mask, copy=copy)
    result.var[key_added] = is_variable[gene_mask]
    return result if copy else None


def _invert_log1p(values: Floats, base: float) -> Floats:
    with np.errstate(over="ignore"):
        linear: Floats = np.expm1(values * math.log(base))
    if np.isinf(linear).any():
        raise ValueError(f"Values up to {values.max():.3g} cannot be logarithms. Pass `logged=False`.")
    return linear


def _check_limit(argument: str, value: object, min_value: float) -> None:
    if not isinstance(value, Real) or not min_value <= float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a number of at least {min_value}, not {value!r}.")
