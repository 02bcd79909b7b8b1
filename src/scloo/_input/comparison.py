"""Reading of the embeddings that a run compares, and of the genes on which it compares them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from scloo._input.embedding import EmbeddingReader
from scloo._input.matrices import read_mask, read_matrix, sample_probe_cells
from scloo._input.reader import InputReader
from scloo._input.representation import Representation
from scloo._resampling.fold import Dataset
from scloo._utils import size_thresholds
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats, Matrix
from scloo._utils.value_scales import find_unlogged_cells
from scloo._workflows.comparison.run import ExpressionSample


def read_compared_embeddings(reader: InputReader, data: Dataset) -> dict[str, Any]:
    """Set `data.embeddings` to those in `compared_reps`, and return the stored parameters that this changes.

    `data.embedding` becomes their concatenation, so that distance-based measures favor none of them.
    """
    keys = reader.options.compared_reps
    if not keys:
        return {}
    data.embeddings = {keys[0]: cast("Floats", data.embedding)}
    for key in keys[1:]:
        target = Dataset(n_cells=data.n_cells)
        options = replace(reader.options, use_rep=key)
        EmbeddingReader(reader.adata, options, Representation(key), reader.expression, target, reader.log, True).read()
        data.embeddings[key] = cast("Floats", target.embedding)
    data.embedding = _concatenate_embeddings(list(data.embeddings.values()))
    data.n_pcs = data.embedding.shape[1]
    return {"use_rep": ", ".join(keys), "n_pcs": data.n_pcs}


def _concatenate_embeddings(embeddings: Sequence[Floats]) -> Floats:
    """Return the columns of all `embeddings`, each embedding scaled to a total variance of 1."""
    return np.hstack([embedding / (np.sqrt(embedding.var(axis=0).sum()) or 1) for embedding in embeddings])


def read_expression_sample(reader: InputReader, seed: int) -> ExpressionSample | None:
    """Return the logged genes of `mask_var`, for all cells or a sample of large data; `None` if they are unusable."""
    expression = reader.expression
    n_cells = reader.adata.n_obs
    if expression.stored_matrix is None or expression.n_genes == 0:
        reader.log(f"{expression.name} has no genes, so the combinations are judged on the embeddings alone.")
        return None
    n_sampled = min(n_cells, size_thresholds.MAX_CELLS_EXACT_MEASURES)
    cells = np.sort(np.random.default_rng(seed).choice(n_cells, n_sampled, replace=False))
    try:
        stored = expression.stored_matrix if n_sampled == n_cells else expression.stored_matrix[cells]
        values = read_matrix(stored, expression.name)
    except ValueError as error:  # missing values, which a run on an embedding does not reject
        reader.log.warn(f"The combinations are judged on the embeddings alone, as the genes are unusable: {error}")
        return None
    if not reader.options.allow_counts and find_unlogged_cells(values[sample_probe_cells(n_sampled)]).all():
        values = _log_normalize(values)
    mask = read_mask(reader.adata, expression.params["mask_var"])
    return ExpressionSample(values if mask is None else values[:, mask], cells)


def _log_normalize(counts: Matrix) -> Matrix:
    """Return log1p of `counts`, after scaling each cell to the median total."""
    totals = np.asarray(counts.sum(axis=1, dtype=np.float64))
    factors = safe_divide(np.asarray(np.median(totals)), totals).astype(counts.dtype)
    return (sparse.diags_array(factors) @ sparse.csr_array(counts)).log1p()
