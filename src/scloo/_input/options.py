"""Options that locate the inputs in an AnnData, and validation of the AnnData itself."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from anndata import AnnData

from scloo._input.matrices import AS_PCA
from scloo._input.scanpy_metadata import get_pca_layer_and_mask
from scloo._utils.types import Need


@dataclass(frozen=True)
class InputOptions:
    """Input options; the fields mirror the public parameters of the same names."""

    layer: str | None = None
    counts_layer: str | None = None
    mask_var: Any = AS_PCA
    allow_counts: bool = False
    use_rep: str | None = None
    n_pcs: int | None = None
    neighbors_key: str | None = None
    n_neighbors: int | None = None
    compared_reps: tuple[str, ...] = ()  # the keys in `use_rep`, if it lists several; `use_rep` is then the first
    compares_n_pcs: bool = False  # whether `n_pcs` is the largest of several
    follow_pipeline: bool = True
    is_restricted: bool = False  # whether the cells are a subset of those on which the embedding was fitted

    @property
    def has_explicit_mask(self) -> bool:
        return self.mask_var is not AS_PCA

    @property
    def has_explicit_genes(self) -> bool:
        return self.layer is not None or self.has_explicit_mask

    def check_unused_options(self, needs: Collection[Need]) -> None:
        """Raise if an option is set for an input that is not in `needs`."""
        requirements: dict[str, tuple[str, set[Need]]] = {
            "layer": ("logged genes", {"embedding", "genes", "all_genes"}),
            "mask_var": ("a selection of genes", {"embedding", "genes"}),
            "counts_layer": ("counts", {"counts"}),
            **dict.fromkeys(("use_rep", "n_pcs", "neighbors_key"), ("an embedding", {"embedding"})),
        }
        for argument, (description, needed_by) in requirements.items():
            if getattr(self, argument) is not getattr(InputOptions, argument) and needed_by.isdisjoint(needs):
                raise ValueError(
                    f"`{argument}` is for methods that read {description}, and this run has none. Omit it."
                )

    def find_counts_layer(self, adata: AnnData) -> str | None:
        """Return the name of the counts layer, or `None` if there is none."""
        return self.counts_layer or ("counts" if "counts" in adata.layers else None)

    def resolve_gene_defaults(self, adata: AnnData, key: str | None) -> InputOptions:
        """Return a copy with unset `layer` and `mask_var` taken from the PCA in `obsm[key]`.

        Without `follow_pipeline`, they default to `X` and all genes.
        """
        layer, mask = get_pca_layer_and_mask(adata, key) if self.follow_pipeline else (None, None)
        return replace(self, layer=self.layer or layer, mask_var=self.mask_var if self.has_explicit_mask else mask)


def check_adata(adata: object, argument: str = "adata", *, min_cells: int = 0, copy: bool = False) -> None:
    """Raise unless `adata` is a writable AnnData with at least `min_cells` cells, and copyable if `copy` is set."""
    if not isinstance(adata, AnnData):
        hint = "Pass one modality, such as mdata['rna']" if hasattr(adata, "mod") else "For arrays, see scloo.metrics"
        raise TypeError(f"`{argument}` must be an AnnData, not a {type(adata).__name__}. {hint}.")
    if not (isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame)):
        raise ValueError(
            f"`{argument}` is a lazy AnnData: its obs or var is not a pandas DataFrame. Pass {argument}.to_memory(), "
            "or open the file with anndata.read_h5ad(path, backed='r') to keep X on disk."
        )
    if adata.n_obs < min_cells:
        raise ValueError(f"`{argument}` has {adata.n_obs} cell(s), but at least {min_cells} are required.")
    if adata.isbacked and adata.is_view:
        raise ValueError(
            f"`{argument}` is a view of a backed AnnData, which can hold no results. Pass {argument}.to_memory()."
        )
    if copy and adata.isbacked:
        raise ValueError(f"`copy=True` cannot copy a backed AnnData. Pass `copy=False`, or {argument}.to_memory().")
