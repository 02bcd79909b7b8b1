"""Encoding and naming of cluster labels."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from scloo._utils.types import Ints


def encode_labels(labels: Any, n_cells: int | None, name: str, *, allow_missing: bool = False) -> Ints:
    """Encode `labels` as codes from 0, sorted if sortable, with -1 for missing. `name` is used in error messages."""
    import pandas as pd

    if np.ndim(labels) != 1 or n_cells not in (None, len(labels)):
        expected = "one label per cell" + ("" if n_cells is None else f" ({n_cells})")
        raise ValueError(f"{name} must hold {expected}, but has shape {np.shape(labels)}.")
    codes = pd.factorize(pd.Series(labels, copy=False), sort=True)[0].astype(np.int32)
    if not allow_missing and (codes < 0).any():
        raise ValueError(f"{name} has no label for {np.sum(codes < 0)} cell(s). Give every cell a cluster.")
    return np.asarray(codes)


def make_cluster_names(n_clusters: int, parent_name: str | None = None) -> list[str]:
    """Return cluster names as in Scanpy: numbers, prefixed with `parent_name` for subclusters."""
    if parent_name is None:
        return [str(code) for code in range(n_clusters)]
    return [parent_name] if n_clusters == 1 else [f"{parent_name},{code}" for code in range(n_clusters)]


def make_names_unique(names: Iterable[str], reserved: Iterable[str], suffix: str) -> list[str]:
    """Append `suffix` to each of `names` until it differs from all `reserved` names and from the preceding ones."""
    used_names = set(reserved)
    unique_names = []
    for name in names:
        while name in used_names:
            name += suffix
        used_names.add(name)
        unique_names.append(name)
    return unique_names
