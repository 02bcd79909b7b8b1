"""Alignment of two datasets to their shared genes and a common scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scloo._input.matrices import check_not_counts, describe_layer, get_layer, get_log_base, read_mask, read_matrix
from scloo._input.normalization import infer_log_base, invert_log1p, log_normalize_to_total
from scloo._input.scaling import GeneMatrix, have_common_origin, is_scaled, recover_unscaled
from scloo._utils.arrays import safe_divide
from scloo._utils.messages import emit_warning
from scloo._utils.types import Bools, Matrix
from scloo._utils.value_scales import estimate_unlogged_fraction, is_log_scale

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


# A larger ratio of root mean squares indicates different units; depth and platform cause less after normalization.
_MAX_RMS_RATIO = 3
# Totals within this relative tolerance shift log values by less than 0.05, and are left as they are.
_TOTAL_TOLERANCE = 0.05
# Unmeasured genes hold at least this fraction of the expression in all but this quantile of the other dataset's cells.
_MIN_PADDED_FRACTION = 0.01
_PADDED_QUANTILE = 0.05
# A gene expected in fewer cells than this can be all zero by sampling alone.
_MIN_EXPECTED_CELLS = 10
# Quantiles of the cell totals to compare. The tails reveal samples that were normalized to different totals.
_TOTAL_QUANTILES = (0.05, 0.5, 0.95)
# A warning is emitted if less than this fraction of the requested genes is shared.
_MIN_SHARED_FRACTION = 0.5


class AlignedMatrices(NamedTuple):
    """Validated matrices with the same genes in the same order, and a description of each adjustment made to them."""

    reference: Matrix
    query: Matrix
    adjustments: list[str]


def read_aligned_matrices(
    adata: AnnData,
    other: AnnData,
    *,
    layer: str | None,
    other_layer: str | None,
    mask_var: Any,
    min_genes: int,
    allow_counts: bool,
    check_scale: bool,
) -> AlignedMatrices:
    """Return both datasets on those genes of `mask_var` that both measured, matched by name."""
    datasets = {"adata": adata, "other": other}
    stored = get_layer(adata, layer), get_layer(other, other_layer, "other_layer")
    names = describe_layer(layer), describe_layer(other_layer).replace("adata", "other", 1)
    mask = read_mask(adata, mask_var)
    requested = (adata.var_names if mask is None else adata.var_names[mask]).unique()
    pair = [
        GeneMatrix(read_matrix(values, name), dataset.var, name)
        for values, dataset, name in zip(stored, datasets.values(), names, strict=True)
    ]
    adjustments = []
    scaled = [is_scaled(matrix) for matrix in pair]
    genes = _match_genes(pair, requested)
    if check_scale and not (all(scaled) and len(genes) and have_common_origin(pair[0], pair[1], genes)):
        for index, (argument, dataset) in enumerate(datasets.items()):
            if scaled[index]:
                pair[index] = recover_unscaled(dataset, argument, pair[index])
                scaled[index] = False
                adjustments.append(f"used {pair[index].name}, as {names[index]} is scaled per gene")
        genes = _match_genes(pair, requested)

    matrices = [matrix.select_genes(genes) for matrix in pair]
    is_padded = _find_padded_genes(matrices[0], matrices[1]) | _find_padded_genes(matrices[1], matrices[0])
    is_requested = genes.isin(requested)
    padded_count = int((is_padded & is_requested).sum())
    _check_gene_count(int(is_requested.sum()) - padded_count, padded_count, requested, other, min_genes)
    if padded_count:
        adjustments.append(f"left out {padded_count:,} gene(s) that are zero throughout one dataset")
    if is_padded.any():
        matrices = [matrix[:, ~is_padded] for matrix in matrices]
    selected = [matrix[:, is_requested[~is_padded]] for matrix in matrices]

    if check_scale and not any(scaled):
        for matrix in pair:
            # No single transformation puts a partly logged matrix on one scale.
            if not allow_counts and 0 < estimate_unlogged_fraction(matrix.values) < 1:
                check_not_counts(matrix.values, matrix.name)
        bases = [
            infer_log_base(matrix.values, get_log_base(dataset) or math.e) if is_log_scale(matrix.values) else None
            for matrix, dataset in zip(pair, datasets.values(), strict=True)
        ]
        if not (allow_counts and bases == [None, None]) and (target_sum := _normalize_pair(matrices, selected, bases)):
            adjustments.append(f"log-normalised both to {target_sum:,.0f} per cell over the shared genes")
    elif not allow_counts:
        for values, matrix in zip(selected, pair, strict=True):
            check_not_counts(values, matrix.name)
    if check_scale:
        _check_magnitudes(selected, [matrix.name for matrix in pair])
    return AlignedMatrices(selected[0], selected[1], adjustments)


def _match_genes(pair: list[GeneMatrix], requested: pd.Index) -> pd.Index:
    """Return the names that occur once in each matrix. Raise if a shared name in `requested` is duplicated."""
    shared = pair[0].var.index.intersection(pair[1].var.index, sort=False)
    for matrix in pair:
        duplicates = shared.intersection(matrix.var.index[matrix.var.index.duplicated()])
        if len(ambiguous := duplicates.intersection(requested)):
            raise ValueError(
                f"{matrix.name} has several genes called {ambiguous[:5].tolist()}, so they cannot be matched. "
                "Drop the duplicates, or use gene identifiers as `var_names`."
            )
        shared = shared.drop(duplicates)
    return shared


def _find_padded_genes(matrix: Matrix, counterpart: Matrix) -> Bools:
    """Return a mask of the all-zero genes of `matrix` if they were not measured, otherwise an all-False mask.

    Nearly every cell of `counterpart` expresses some unmeasured genes. The markers of a cell type that `matrix` lacks
    can be all zero too, but only cells of that type express them, so they are retained.
    """
    is_zero = (matrix != 0).sum(axis=0) == 0
    is_expected = (counterpart != 0).mean(axis=0) * matrix.shape[0] >= _MIN_EXPECTED_CELLS
    fractions = safe_divide(abs(counterpart[:, is_zero & is_expected]).sum(axis=1), abs(counterpart).sum(axis=1))
    return np.asarray(is_zero & (np.quantile(fractions, _PADDED_QUANTILE) > _MIN_PADDED_FRACTION))


def _check_gene_count(gene_count: int, padded_count: int, requested: pd.Index, other: AnnData, min_genes: int) -> None:
    """Raise or warn if `gene_count`, which excludes the `padded_count` all-zero genes, is too few of `requested`."""
    summary = f"`other` has {gene_count:,} of the {len(requested):,} genes in use"
    if padded_count:
        summary += f" (without {padded_count:,} that are zero throughout one dataset)"
    if gene_count < min(min_genes, len(requested)):
        raise ValueError(
            f"{summary}, and `min_genes` is {min_genes}. Genes are matched by `var_names`, "
            f"here {requested[:3].tolist()} and there {other.var_names[:3].tolist()}: "
            "use the same identifiers, in the same letter case."
        )
    if gene_count < _MIN_SHARED_FRACTION * len(requested):
        emit_warning(f"{summary}, so clusters may lose their markers. Pass `other` with all its genes.")


def _normalize_pair(matrices: list[Matrix], selected: list[Matrix], bases: list[float | None]) -> float | None:
    """Log-normalize `selected` in place to the reference's median total, and return it; `None` if they already match.

    `matrices` holds the reference and the query on all shared genes, over which the totals are taken. `selected` holds
    their columns in use, and `bases` their log bases, `None` for unlogged values.
    """
    totals = [
        invert_log1p(matrix, base).sum(axis=1, dtype=np.float64) for matrix, base in zip(matrices, bases, strict=True)
    ]
    if not all(total.any() for total in totals):
        return None
    quantiles = [np.quantile(total[total > 0], _TOTAL_QUANTILES) for total in totals]
    target_sum = float(quantiles[0][1])
    if bases[0] is not None and bases[0] == bases[1] and np.allclose(quantiles[1], quantiles[0], rtol=_TOTAL_TOLERANCE):
        return None
    for index, base in enumerate(bases):
        linear = invert_log1p(selected[index], base)
        selected[index] = log_normalize_to_total(linear, totals[index], target_sum, bases[0] or math.e)
    return target_sum


def _check_magnitudes(matrices: list[Matrix], names: list[str]) -> None:
    """Raise if the root mean squares of the two `matrices` differ by more than `_MAX_RMS_RATIO`."""
    rms = [math.sqrt((matrix**2).sum() / math.prod(matrix.shape)) for matrix in matrices]
    if max(rms) > _MAX_RMS_RATIO * min(rms):
        raise ValueError(
            f"{names[0]} and {names[1]} are on different scales: their root mean squares are {rms[0]:.3g} and "
            f"{rms[1]:.3g}. Preprocess both alike, or name matching layers in `layer` and `other_layer`. "
            "To compare them as they are, pass `check_scale=False`."
        )
