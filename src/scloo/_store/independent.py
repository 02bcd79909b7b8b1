"""Storage of `tl.validate_independent` results in the second dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from scloo._store.slots import check_key, check_keys_available, read_entry, replace_result
from scloo._workflows.independent import LabelTransferResult

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData


def check_independent_keys(other: AnnData, key: str) -> None:
    """Raise `ValueError` unless a result can be stored in `other` under `key`."""
    check_key(other, key)
    check_keys_available(other, key, "obs", [key])


def write_independent(other: AnnData, key: str, transfer: LabelTransferResult, params: Mapping[str, Any]) -> None:
    """Store `transfer` in `other` under `key`, replacing any earlier result there."""
    params = {**params, "n_pcs": transfer.n_pcs, "n_unassigned": int(transfer.labels.isna().sum())}
    columns = {key: transfer.labels}
    replace_result(other, key, {"clusters": transfer.clusters, "params": params}, columns, {"obs": columns}, {})


def read_independent(other: AnnData, key: str) -> tuple[pd.DataFrame, Mapping[str, Any]]:
    """Return the per-cluster table and the parameters stored under `key`."""
    entry = read_entry(other, key, "clusters", "tl.validate_independent")
    if "reproduced" not in entry["clusters"]:
        raise ValueError(f"uns[{key!r}] holds no tests of clusters. Run scloo.tl.validate_independent first.")
    return entry["clusters"], entry["params"]
