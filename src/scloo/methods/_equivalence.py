"""Detection of methods whose parameters differ, but which run the same computation on a dataset."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import combinations
from typing import Any

import numpy as np

from scloo._resampling.fold import Dataset, Fold
from scloo._utils.types import Floats
from scloo.methods._base import Method, Reduction
from scloo.methods._preprocessing import has_scaled_genes
from scloo.methods._reductions import PCA, Genes, ReducedMethod

# Relative; above the error of the iterative PCA solvers.
_CHECKSUM_TOLERANCE = 1e-3


def find_equivalent_variants(data: Dataset, variants: Mapping[str, tuple[Method, Any]]) -> tuple[str, str] | None:
    """Return the names of two `variants` that apply one algorithm to the same coordinates, or `None`.

    `variants` maps names to a method and its setting. Equal labels are not sufficient: distinct computations may agree.
    """
    groups: dict[str, dict[str, Reduction]] = defaultdict(dict)
    for name, (method, setting) in variants.items():
        if isinstance(method, ReducedMethod):
            groups[repr((type(method), _get_algorithm_parameters(data, method), setting))][name] = method.reduction
    for reductions in groups.values():
        if len(reductions) > 1:
            checksums = {name: _compute_cell_checksums(data, reduction) for name, reduction in reductions.items()}
            for first, second in combinations(checksums, 2):
                if np.allclose(checksums[first], checksums[second], rtol=_CHECKSUM_TOLERANCE, atol=0):
                    return first, second
    return None


def _get_algorithm_parameters(data: Dataset, method: ReducedMethod) -> dict[str, Any]:
    """Return the parameters of `method` other than its reduction's, with the effective `n_neighbors`."""
    reduction_fields = {field.name for field in fields(method.reduction)}
    parameters = {name: value for name, value in method.parameters.items() if name not in reduction_fields}
    parameters |= {field.name: getattr(method, field.name) for field in fields(method) if field.name != "reduction"}
    if "graph" in method.needs:
        parameters["n_neighbors"] = min(parameters.get("n_neighbors") or data.n_neighbors, data.n_cells)
    return parameters


def _compute_cell_checksums(data: Dataset, reduction: Reduction) -> Floats:
    """Return a random weighted sum of each cell's absolute coordinates, as the signs of components are arbitrary."""
    reduction.prepare(data)
    if isinstance(reduction, PCA | Genes) and reduction.scale and has_scaled_genes(data):
        # Scaling again would only compensate for the clipping of `scanpy.pp.scale`.
        reduction = replace(reduction, scale=False)
    coordinates = reduction.embed(Fold(data))
    return np.asarray(np.abs(coordinates) @ np.random.default_rng(0).uniform(1, 2, coordinates.shape[1]))
