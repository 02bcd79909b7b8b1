"""Selection of the representation to cluster, from Scanpy's metadata and a sample of rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from scloo._input.graph_check import infer_params_from_distances
from scloo._input.matrices import is_in_memory, read_rows, sample_probe_cells
from scloo._input.options import InputOptions
from scloo._input.pca_check import is_projection
from scloo._input.scanpy_metadata import UserGraph, find_pca_key, find_user_graphs, get_pca_params
from scloo._utils.messages import RunLog, format_choice_error

if TYPE_CHECKING:
    from anndata import AnnData


# Visualizations, spatial coordinates and a transposed object's loadings, which may exceed the dimension limit.
_VISUALIZATION_KEY_PATTERN = re.compile(
    "umap|tsne|diffmap|phate|draw_graph|^(x_)?spatial$|^pcs$|loadings", re.IGNORECASE
)
# Up to this number of genes, Scanpy computes neighbors on `X` instead of a PCA.
_MAX_GENES_WITHOUT_PCA = 50
_MAX_VISUALIZATION_DIMENSIONS = 3
# Tolerance, relative to the largest score, within which an embedding is a copy of the default PCA.
_COPY_TOLERANCE = 1e-4


class Representation(NamedTuple):
    """The embedding to cluster, and the user's graph, which was built on it if `is_graph_embedding`."""

    key: str | None = None  # key of `obsm`; "X" for the expression matrix, `None` for a new PCA
    graph: UserGraph | None = None  # the graph whose parameters are used
    is_graph_embedding: bool = False


def resolve_representation(adata: AnnData, options: InputOptions, log: RunLog) -> Representation:
    """Select by `options`, else by the user's graph, else the only embedding. Raise if the choice is ambiguous."""
    graphs = find_user_graphs(adata)
    for key in (options.use_rep, *options.compared_reps):
        if key not in (None, "X", *adata.obsm):
            raise ValueError(format_choice_error("use_rep", key, ["X", *adata.obsm], "in adata.obsm"))
    if options.neighbors_key is not None:
        if options.neighbors_key not in graphs:
            description = "a result of sc.pp.neighbors in adata.uns"
            raise ValueError(format_choice_error("neighbors_key", options.neighbors_key, graphs, description))
        return _resolve_graph_embedding(adata, graphs[options.neighbors_key], options.use_rep)
    if not options.follow_pipeline:
        return Representation(options.use_rep)
    embedding_keys = {
        graph.key: _find_graph_embedding_key(adata, graph) for graph in graphs.values() if not graph.is_spatial
    }
    if options.use_rep is not None:
        supported_keys = [key for key in embedding_keys if not graphs[key].unsupported_reason]
        keys = [key for key in supported_keys if embedding_keys[key] == options.use_rep] or [
            key for key in supported_keys if key == "neighbors"
        ]
        return (
            _resolve_graph_embedding(adata, graphs[keys[0]], options.use_rep)
            if keys
            else Representation(options.use_rep)
        )

    graph_keys = [key for key in embedding_keys if key == "neighbors"] or list(embedding_keys)
    representation = (
        _resolve_graph_embedding(adata, graphs[graph_keys[0]], None)
        if graph_keys
        else Representation(find_pca_key(adata))
    )
    if len({embedding_keys[key] for key in graph_keys}) > 1:
        raise _make_ambiguity_error("There are several neighbour graphs, and no default one.", [], embedding_keys)
    if not is_uncorrected(adata, representation.key):
        return representation
    corrected_keys = [key for key in list_embedding_keys(adata) if not is_uncorrected(adata, key)]
    if corrected_keys and options.has_explicit_genes:
        log.warn(
            f"As `layer` or `mask_var` asks, this run clusters the genes, without any correction in {corrected_keys}."
        )
    elif corrected_keys and (representation.key or representation.graph or len(corrected_keys) > 1):
        graph_note = f" Your graph is on {representation.key or 'a PCA'}, but may be older than a correction." * bool(
            graph_keys
        )
        keys = [*corrected_keys, *filter(None, [representation.key])]
        raise _make_ambiguity_error(f"The embedding to cluster is ambiguous.{graph_note}", keys, embedding_keys)
    elif fallback_keys := corrected_keys or [
        key for key in list_embedding_keys(adata) if representation == Representation()
    ]:
        return Representation(fallback_keys[0])
    return representation


def _make_ambiguity_error(problem: str, keys: Iterable[str], graphs: Mapping[str, str | None]) -> ValueError:
    """Return an error that lists the `obsm` `keys` and the `graphs` (graph key to embedding key) as choices."""
    choices = [f"use_rep={key!r}" for key in keys]
    choices += [f"neighbors_key={name!r}, your graph on {key or 'a PCA'}" for name, key in graphs.items()]
    return ValueError(f"{problem} Pass one of these; with batches, a corrected one:\n  " + "\n  ".join(choices))


def _resolve_graph_embedding(adata: AnnData, graph: UserGraph, use_rep: str | None) -> Representation:
    """Pair `graph` with `use_rep`, by default its embedding. Raise if it is unsupported or that is missing."""
    if graph.unsupported_reason:
        raise graph.make_rebuild_error(graph.unsupported_reason)
    key = _find_graph_embedding_key(adata, graph)
    if use_rep is None and key not in (None, "X", *adata.obsm):
        raise ValueError(
            f"Your graph was built on adata.obsm[{key!r}], which no longer exists. "
            "Pass another embedding as `use_rep`, or run sc.pp.pca and sc.pp.neighbors again."
        )
    return Representation(use_rep or key, graph, use_rep in (None, key))


def _find_graph_embedding_key(adata: AnnData, graph: UserGraph) -> str | None:
    """Return the key of the embedding that `graph` was built on; `None` for a PCA that is no longer stored."""
    if graph.use_rep is not None and (graph.use_rep in adata.obsm or graph.use_rep.lower() not in ("x_pca", "pca")):
        return graph.use_rep
    pca_key = find_pca_key(adata)
    for key in dict.fromkeys([*filter(None, [pca_key]), *list_embedding_keys(adata)]):
        if infer_params_from_distances(graph, adata.obsm[key]):
            return key
    may_use_x = 0 < adata.n_vars <= _MAX_GENES_WITHOUT_PCA and is_in_memory(adata.X) and graph.use_rep is None
    return "X" if may_use_x and (pca_key is None or infer_params_from_distances(graph, adata.X)) else pca_key


def list_embedding_keys(adata: AnnData) -> list[str]:
    """List the embeddings in `obsm`, excluding visualizations, positions, counts, proportions and named scores."""
    return sorted(
        key for key, values in adata.obsm.items() if _is_embedding(key, values) and not _is_visualization(adata, key)
    )


def _is_visualization(adata: AnnData, key: str) -> bool:
    metadata = adata.uns.get(key)
    is_diffusion_map = isinstance(metadata, dict) and "evals" in metadata
    return (
        adata.obsm[key].shape[1] <= _MAX_VISUALIZATION_DIMENSIONS
        or bool(_VISUALIZATION_KEY_PATTERN.search(key))
        or is_diffusion_map
    )


def _is_embedding(key: str, values: Any) -> bool:
    """Return whether `values`, the entry `key` of `obsm`, are coordinates, not counts, proportions or scores."""
    if isinstance(values, pd.DataFrame):
        # R exports an embedding with numbered columns, such as harmony_1.
        is_numbered = len({re.sub(r"\d+$", "", str(name)) for name in values.columns}) == 1
        is_real = is_numbered and all(map(pd.api.types.is_float_dtype, values.dtypes))
    else:
        is_real = isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind == "f"
    if not is_real or values.shape[1] == 0:
        return False
    rows = np.nan_to_num(read_rows(values, sample_probe_cells(len(values))))
    if (rows == rows.round()).all():
        return False
    return bool(rows.min() < 0 or (key.startswith("X_") and not np.allclose(rows.sum(axis=1), 1)))


def is_uncorrected(adata: AnnData, key: str | None) -> bool:
    """Return whether `key` denotes the genes, the default PCA, a copy or the source of it, or another plain PCA."""
    pca_key = find_pca_key(adata)
    if key in (None, "X", pca_key, get_pca_params(adata, pca_key).get("obsm")):
        return True
    if pca_key is not None:
        pair = [read_rows(adata.obsm[name], sample_probe_cells(adata.n_obs)) for name in (key, pca_key)]
        n_dimensions = min(rows.shape[1] for rows in pair)
        if np.allclose(
            abs(pair[0][:, :n_dimensions]), abs(pair[1][:, :n_dimensions]), atol=_COPY_TOLERANCE * abs(pair[1]).max()
        ):
            return True
    return is_projection(adata, str(key))
