"""Selection of cells by `restrict_to`, and expansion of their results to all cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scloo._input.columns import read_column
from scloo._utils.labels import make_cluster_names
from scloo._utils.messages import format_choice_error
from scloo._utils.types import Array, Ints

if TYPE_CHECKING:
    from anndata import AnnData

_MIN_SELECTED_CELLS = 3


class Restriction:
    """The cells selected by `restrict_to`, or all cells if it is `None`. `adata` contains only the selection."""

    def __init__(self, adata: AnnData, restrict_to: Any) -> None:
        self.adata = adata
        self.is_unrestricted = restrict_to is None
        self.column_name = None
        self.name = None
        self.params: dict[str, Any] = {}
        if restrict_to is None:
            return
        if not isinstance(restrict_to, tuple | list) or len(restrict_to) != 2:
            raise TypeError(
                f"`restrict_to` must be a column and its clusters, as in ('leiden', ['0']), not {restrict_to!r}."
            )
        self.column_name, selected = restrict_to
        self._parent_labels = read_column(adata, self.column_name, "restrict_to", allow_missing=True)
        selected = [
            str(name) for name in ([selected] if isinstance(selected, str) or not np.iterable(selected) else selected)
        ]
        for name in selected:
            if name not in self._parent_labels.categories:
                raise ValueError(
                    format_choice_error("restrict_to", name, self._parent_labels.categories, f"in {self.column_name!r}")
                )
        self._indices = np.flatnonzero(self._parent_labels.isin(selected))
        if len(self._indices) < _MIN_SELECTED_CELLS:
            raise ValueError(
                f"`restrict_to` selects {len(self._indices)} cell(s), but at least {_MIN_SELECTED_CELLS} are required."
            )
        self.adata = adata[self._indices]
        self.name = "-".join(dict.fromkeys(selected))
        self._outside_labels = self._parent_labels.set_categories(
            [name for name in self._parent_labels.categories if name not in selected]
        )
        self.params = {"restrict_to": self.column_name, "restrict_to_clusters": np.array(selected, object)}
        if conflicts := [
            name for name in self._outside_labels.categories if self.name in (name, name.rpartition(",")[0])
        ]:
            raise ValueError(
                f"`restrict_to`: the unselected cluster {conflicts[0]!r} conflicts with the subcluster names of "
                f"{self.name!r}. Add it to `restrict_to`, or rename it."
            )

    def make_cluster_names(self, n_clusters: int) -> list[str]:
        """Return names for `n_clusters` clusters of the selected cells."""
        return make_cluster_names(n_clusters, self.name)

    def expand_rows(self, values: Array, fill_value: float) -> Array:
        """Expand `values` from a row per selected cell to a row per cell, using `fill_value` for the others."""
        if self.is_unrestricted:
            return values
        expanded = np.full((len(self._parent_labels), *values.shape[1:]), fill_value, values.dtype)
        expanded[self._indices] = values
        return expanded

    def make_label_column(self, labels: Ints, names: Sequence[str]) -> pd.Categorical:
        """Return `labels` as a column over all cells. As in Scanpy, unselected cells keep their parent label."""
        if self.is_unrestricted:
            return pd.Categorical.from_codes(labels, pd.Index(names, dtype=object))
        outside_labels = self._outside_labels
        offset = int(self._parent_labels.codes[self._indices].min())
        codes = np.where(
            outside_labels.codes >= offset, outside_labels.codes.astype(np.int32) + len(names), outside_labels.codes
        )
        codes[self._indices] = np.where(labels < 0, -1, labels.astype(np.int32) + offset)
        categories = [*outside_labels.categories[:offset], *names, *outside_labels.categories[offset:]]
        return pd.Categorical.from_codes(codes, pd.Index(categories, dtype=object))
