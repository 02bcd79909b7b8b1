"""Names of the stored keys and columns."""

from __future__ import annotations

import re
from collections.abc import Collection

# Reserved columns of a result's label copy in `obsm`.
CELL_ID_COLUMN = "(cell)"  # an identifier that survives renaming and reordering
LEAF_COLUMN = "(leaf)"  # the cell's leaf in the cluster tree
RESTRICTION_MASK_COLUMN = "(inside)"  # 1 for the cells selected by `restrict_to`
# zarr uses each column name as a file name (at most 255 bytes), and `_edited_2_colors` may be appended.
_MAX_NAME_BYTES = 230


def sanitize_name(name: str) -> str:
    """Return `name` made safe for use as a key or column name, which h5ad and zarr treat as a path."""
    sanitized = "".join(character if character.isprintable() and character not in "/\\" else "_" for character in name)
    is_reserved = re.fullmatch(r"\.*|\.z.*|__.*|_index|zarr\.json", sanitized)
    return "x" * bool(is_reserved) + sanitized


def check_name(name: object, description: str) -> None:
    """Raise `ValueError` unless `name` can be saved unchanged. `description` is the subject of the message."""
    if not isinstance(name, str) or name != sanitize_name(name) or len(name.encode()) > _MAX_NAME_BYTES:
        raise ValueError(
            f"{description} must be a printable string of at most {_MAX_NAME_BYTES} bytes, without slashes, "
            f"that h5ad and zarr do not reserve, not {name!r}."
        )


def check_distinct_names(names: Collection[str], argument: str) -> None:
    """Raise `ValueError` unless the `names` in the parameter `argument` can be saved and stay distinct."""
    slugs = {sanitize_name(name) for name in names if name.isprintable() and len(name.encode()) <= _MAX_NAME_BYTES}
    if len(slugs - {CELL_ID_COLUMN, LEAF_COLUMN, RESTRICTION_MASK_COLUMN}) < len(names):
        raise ValueError(
            f"`{argument}`: a name in {list(names)} is reserved, longer than {_MAX_NAME_BYTES} bytes or not printable, "
            "or two differ only in slashes. Rename them."
        )


def make_candidate_column_name(key: str, method: str, tag: str) -> str:
    """Return the `obs` column name for `method` at the setting `tag`, such as `loo_leiden_r1`."""
    return sanitize_name(f"{key}_{method}" + f"_{tag}" * bool(tag))


def make_best_column_name(key: str) -> str:
    """Return the name of the `obs` column with the recommended labels."""
    return f"{key}_best"


def make_best_column_names(key: str) -> list[str]:
    """Return the names of the `obs` columns that a ranking writes: labels and per-cell stability."""
    return [make_best_column_name(key), f"{make_best_column_name(key)}_stability"]


def make_checked_column_name(column: str) -> str:
    """Return the default name of the `obs` column that holds `column` with the verdicts applied."""
    return sanitize_name(f"{column}_checked")


def make_stability_key(key: str) -> str:
    """Return the `obsm` key of the per-cell stability table."""
    return f"{key}_stability"


def make_labels_key(key: str) -> str:
    """Return the `obsm` key of a result's label copy."""
    return f"{key}_labels"


def make_colors_key(column: str) -> str:
    """Return the `uns` key under which Scanpy stores the colors of `column`."""
    return f"{column}_colors"
