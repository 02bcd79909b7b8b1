"""Reading the PCA and neighbor graph metadata written by Scanpy and compatible tools."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scloo._geometry.distances import METRIC_ALIASES, METRICS
from scloo._input.matrices import AS_PCA
from scloo._utils.types import Matrix

if TYPE_CHECKING:
    from anndata import AnnData

_SCANPY_DEFAULT_N_NEIGHBORS = 15


def _get_params(adata: AnnData, key: str | None) -> Mapping[str, Any]:
    entry = adata.uns.get(key)
    params = entry.get("params") if isinstance(entry, Mapping) else None
    return params if isinstance(params, Mapping) else {}


def _unwrap_scalar(value: Any) -> Any:
    """Unwrap a scalar that R or a file format stored as an array of length 1."""
    return np.ravel(value).tolist()[0] if isinstance(value, list | np.ndarray) and np.size(value) == 1 else value


def find_pca_key(adata: AnnData) -> str | None:
    """Return the `obsm` key of Scanpy's default PCA, else that of a PCA exported from R, else `None`."""
    exported_keys = [key for key in adata.obsm if key.lower() in ("x_pca", "pca")]
    return next((key for key in ("X_pca", "pca", *exported_keys) if key in adata.obsm), None)


def get_pca_params(adata: AnnData, key: str | None) -> Mapping[str, Any]:
    """Return the parameters recorded for the PCA in `obsm[key]`, or else those of the default PCA."""
    params = _get_params(adata, key)
    return params if "zero_center" in params else _get_params(adata, "pca")


def get_pca_layer_and_mask(adata: AnnData, key: str | None) -> tuple[str | None, Any]:
    """Return the `layer` and `mask_var` of the user's PCA, with defaults for those that no longer exist."""
    params = get_pca_params(adata, key)
    layer = _unwrap_scalar(params.get("layer"))
    mask = _unwrap_scalar(params.get("mask_var"))
    if isinstance(mask, str):
        mask = next((name for name in (mask, mask.removeprefix("var.")) if name in adata.var), AS_PCA)
    elif mask is None:
        # Scanpy < 1.10 records only `use_highly_variable`, and Scanpy >= 1.13 only `mask_var`.
        mask = AS_PCA if _unwrap_scalar(params.get("use_highly_variable", "mask_var" not in params)) else None
    elif np.shape(mask) != (adata.n_vars,):
        mask = AS_PCA
    return layer if layer is not None and layer in adata.layers else None, mask


@dataclass(frozen=True)
class UserGraph:
    """A graph stored in the format of `scanpy.pp.neighbors`. Its recorded parameters are unverified."""

    adata: AnnData
    key: str

    @cached_property
    def params(self) -> Mapping[str, Any]:
        return {name: _unwrap_scalar(value) for name, value in _get_params(self.adata, self.key).items()}

    def get_obsp_key(self, kind: str) -> str:
        return str(_unwrap_scalar(self.adata.uns.get(self.key, {}).get(f"{kind}_key", kind)))

    def _get_matrix(self, kind: str) -> Matrix:
        stored = self.adata.obsp.get(self.get_obsp_key(kind))
        return None if stored is None else sparse.csr_array(stored)

    @cached_property
    def connectivities(self) -> Matrix:
        return self._get_matrix("connectivities")

    @cached_property
    def distances(self) -> Matrix:
        return self._get_matrix("distances")

    def _get_count_param(self, name: str) -> int | None:
        value = self.params.get(name)
        return int(value) if isinstance(value, int | float | np.number) and value >= 0 else None

    @property
    def _input_location(self) -> tuple[str, str | None]:
        """The AnnData attribute and the key of the graph's recorded input."""
        use_rep = self.params.get("use_rep")
        if isinstance(use_rep, str) and use_rep.startswith('["'):
            slot, key = [*json.loads(use_rep), None][:2]
            return str(slot), key
        if "layer" in self.params or use_rep == "X" or self.n_pcs == 0:
            return "layers", self.params.get("layer")
        return "obsm", use_rep if isinstance(use_rep, str) and use_rep else None

    @property
    def use_rep(self) -> str | None:
        """The recorded key of `obsm`; "X" for the expression matrix, `None` for Scanpy's default."""
        slot, key = self._input_location
        return key if slot == "obsm" else "X"

    @property
    def layer(self) -> str | None:
        slot, key = self._input_location
        return None if slot == "obsm" else key

    @property
    def n_pcs(self) -> int | None:
        return self._get_count_param("n_pcs")

    @property
    def n_neighbors(self) -> int:
        """The number of neighbors, including the cell itself as in Scanpy."""
        if recorded := self._get_count_param("n_neighbors"):
            return max(2, recorded)
        has_matrices = self.distances is not None and self.connectivities is not None
        return (
            max(1, int(np.median(np.diff(self.distances.indptr)))) + 1 if has_matrices else _SCANPY_DEFAULT_N_NEIGHBORS
        )

    @property
    def metric(self) -> str:
        name = str(self.params.get("metric", "euclidean")).lower()
        return METRIC_ALIASES.get(name, name)

    @property
    def is_spatial(self) -> bool:
        """Whether the graph was built by Squidpy or on spatial coordinates."""
        is_squidpy = "coord_type" in self.params or "unfiltered_graph_key" in self.adata.uns.get(self.key, {})
        return is_squidpy or (self.use_rep or "").lower().removeprefix("x_") == "spatial"

    @property
    def unsupported_reason(self) -> str | None:
        """The reason why folds cannot rebuild the graph, or `None` if its parameters show none."""
        if {"bbknn", "trim", "batch_key", "batches"} & set(self.params):
            return "comes from BBKNN, which balances batches in the graph itself"
        if isinstance(self.params.get("use_rep"), Mapping):
            return "joins several modalities"
        return None if self.metric in METRICS else f"uses the unsupported metric {self.params['metric']!r}"

    def make_rebuild_error(self, reason: str) -> ValueError:
        return ValueError(
            f"The neighbour graph {self.key!r} {reason}, so it cannot be rebuilt with cells left out. "
            "Run sc.pp.neighbors again; or pass the embedding to cluster as `use_rep` (a corrected one, if there are "
            "batches); or put your whole pipeline in a function, pass that in `methods`, and give `use_rep` for the "
            "distances."
        )


def find_user_graphs(adata: AnnData) -> dict[str, UserGraph]:
    """Return the stored graphs by key, the default graph first."""
    keys = sorted(
        key for key, entry in adata.uns.items() if isinstance(entry, Mapping) and "connectivities_key" in entry
    )
    has_default = isinstance(adata.uns.get("neighbors"), Mapping) or "connectivities" in adata.obsp
    return {key: UserGraph(adata, key) for key in ["neighbors"] * has_default + keys}
