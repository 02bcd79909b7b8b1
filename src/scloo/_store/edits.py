"""Detection of user edits to label columns."""

from __future__ import annotations

from collections.abc import Container
from itertools import count
from typing import Any

import numpy as np
import pandas as pd


def find_label_mapping(stored: Any, column: Any) -> dict[str, str] | None:
    """Map each cluster name in `stored` to its name in `column`; return `None` if the partitions differ.

    Both arguments have one label per cell. Missing labels must be at the same cells.
    """
    stored_labels = pd.Categorical(stored)
    current_labels = pd.Categorical(column)
    # Codes are shifted by 1, so that 0 denotes a missing label, and each pair is encoded as one integer.
    n_codes = len(current_labels.categories) + 1
    stored_codes, current_codes = np.divmod(
        pd.unique((stored_labels.codes + np.int64(1)) * n_codes + current_labels.codes + 1), n_codes
    )
    if (
        len(set(stored_codes)) < len(stored_codes)
        or len(set(current_codes)) < len(current_codes)
        or ((stored_codes == 0) != (current_codes == 0)).any()
    ):
        return None
    return {
        str(stored_labels.categories[stored_code - 1]): str(current_labels.categories[current_code - 1])
        for stored_code, current_code in zip(stored_codes, current_codes, strict=True)
        if stored_code
    }


def has_same_labels(stored: Any, column: Any) -> bool:
    """Return whether `stored` and `column` are equal when compared as strings."""
    names = find_label_mapping(stored, column)
    return names is not None and list(names) == list(names.values())


def make_backup_column_name(column: str, existing_names: Container[str]) -> str:
    """Return the first of `{column}_edited`, `{column}_edited_2`, ... that is not in `existing_names`."""
    names = (f"{column}_edited" + f"_{number}" * (number > 1) for number in count(1))
    return next(name for name in names if name not in existing_names)


def as_string_labels(column: Any) -> pd.Categorical:
    """Return `column` as a categorical with string categories, which both h5ad and zarr can save."""
    labels = pd.Categorical(column)
    codes, categories = pd.factorize(labels.categories.map(str).astype(object))
    return pd.Categorical.from_codes(np.append(codes, -1)[labels.codes], categories.astype(object))
