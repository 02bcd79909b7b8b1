"""Reading columns of `obs` as categoricals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scloo._utils.messages import emit_warning, format_choice_error
from scloo._utils.types import Ints

if TYPE_CHECKING:
    from anndata import AnnData


# Before pandas 3, `astype(str)` converts missing values to these strings.
_MISSING_VALUE_STRINGS = ("", "nan", "<NA>")
_MAX_CLUSTERS = 1000
# A column is considered continuous if its distinct values exceed both this count and half the number of cells.
_MAX_CATEGORIES_ALWAYS_ACCEPTED = 50


def read_column(adata: AnnData, name: object, argument: str, *, allow_missing: bool = False) -> pd.Categorical:
    """Return `adata.obs[name]` as string categories, without unused ones. Blank strings and "nan" are missing.

    `argument` is the parameter name used in error messages.
    """
    if not isinstance(name, str):
        raise TypeError(f"`{argument}` must name a column of adata.obs, but has type {type(name).__name__}.")
    if name not in adata.obs:
        raise ValueError(format_choice_error(argument, name, adata.obs.columns, "a column of adata.obs"))
    codes, values = pd.factorize(adata.obs[name], sort=True)
    max_categories = max(_MAX_CATEGORIES_ALWAYS_ACCEPTED, len(codes) // 2)
    if len(values) > max_categories:
        raise ValueError(
            f"`{argument}`: {name!r} has {len(values):,} values for {len(codes):,} cells; "
            f"the limit is {max_categories:,}. Name a column of groups."
        )
    strings = [str(value) for value in values]
    categories = pd.Index(
        list(dict.fromkeys(string for string in strings if string.strip() not in _MISSING_VALUE_STRINGS)), dtype=object
    )
    column = pd.Categorical.from_codes(np.append(categories.get_indexer(strings), -1)[codes], categories)
    if not allow_missing and column.isna().any():
        raise ValueError(
            f"`{argument}`: {name!r} has no value for {column.isna().sum()} cell(s). Label or remove those cells."
        )
    near_duplicates = categories[categories.str.replace(r"\s", "", regex=True).str.casefold().duplicated(keep=False)]
    if len(near_duplicates):
        emit_warning(
            f"`{argument}`: {list(near_duplicates)} in {name!r} differ only in case or spaces, "
            "and count as different groups."
        )
    return column


def read_reference(adata: AnnData, name: object) -> Ints:
    """Return the reference labels as codes from 0, with -1 for unlabeled cells."""
    column = read_column(adata, name, "reference", allow_missing=True)
    if len(column.categories) < 2:
        raise ValueError(
            f"`reference`: {name!r} holds {len(column.categories)} group(s), but at least 2 are required. "
            "Name another column, or omit `reference`."
        )
    return np.asarray(column.codes, np.int32)


def read_compared_columns(adata: AnnData, compare: str | Iterable[str] | None) -> dict[str, pd.Categorical]:
    """Return the clusterings that `compare` names, keyed by column name."""
    names = sorted({compare} if isinstance(compare, str) else set(compare or ()))
    return {name: read_clusters(adata, name, "compare") for name in names}


def read_clusters(adata: AnnData, name: object, argument: str, *, allow_missing: bool = False) -> pd.Categorical:
    """Return a column of cluster labels, validated to have 1 to `_MAX_CLUSTERS` categories."""
    labels = read_column(adata, name, argument, allow_missing=allow_missing)
    if not 0 < len(labels.categories) <= _MAX_CLUSTERS:
        raise ValueError(
            f"`{argument}`: {name!r} has {len(labels.categories):,} values. The limit is {_MAX_CLUSTERS} clusters."
        )
    return labels
