"""Reading the embedding, and deciding whether folds refit it and whether the user's graph is reused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from scloo._geometry.pca import select_pca_solver
from scloo._input import pca_check
from scloo._input.expression import ExpressionReader
from scloo._input.graph_check import GraphParams, describe_graph_mismatch, infer_graph_params
from scloo._input.matrices import check_not_constant, read_matrix
from scloo._input.options import InputOptions
from scloo._input.representation import Representation, is_uncorrected
from scloo._resampling.fold import Dataset, create_pca_solver
from scloo._utils.arrays import as_dense
from scloo._utils.messages import RunLog
from scloo._utils.types import Floats

if TYPE_CHECKING:
    from anndata import AnnData


# Minimum number of components of the comparison PCA, so that its last component estimates the noise variance.
_MIN_COMPARED_COMPONENTS = 20
# Stored components beyond this number are compared only if `n_pcs` uses them.
_MAX_COMPARED_COMPONENTS = 50
# A subset's PCA whose loadings leave more than this fraction of its variance unexplained is considered corrected.
_MIN_CORRECTED_RESIDUAL = 0.25


@dataclass
class EmbeddingReader:
    """Reader that sets the embedding, the graph and their parameters on `_data`."""

    _adata: AnnData
    _options: InputOptions
    _representation: Representation
    _expression: ExpressionReader
    _data: Dataset
    _log: RunLog
    _uses_genes: bool  # whether a method or a measure reads the genes, independently of the embedding

    def __post_init__(self) -> None:
        self._key, self._graph, self._is_graph_embedding = self._representation

    def read(self) -> dict[str, Any]:
        """Populate `_data` and return the resolved parameters, to be stored with the result."""
        options = self._options
        data = self._data
        graph = self._graph
        key = self._key
        stored = self._read_stored_embedding()
        graph_params = self._infer_graph_params(stored) if self._is_graph_embedding else None
        if graph:
            data.n_neighbors = graph.n_neighbors
            data.graph_metric = graph_params.metric if graph_params else graph.metric
        data.n_neighbors = options.n_neighbors or data.n_neighbors
        if key == "X" and options.use_rep is None and (options.has_explicit_genes or options.compares_n_pcs):
            key = None
            stored = None
            graph_params = None
        n_dimensions = data.n_pcs if stored is None else stored.shape[1]
        # The graph's `n_pcs` would truncate only one of several compared embeddings.
        default_n_pcs = graph_params.n_dimensions if graph_params and not options.compared_reps else n_dimensions
        data.n_pcs = options.n_pcs or default_n_pcs
        is_refitted, matches_stored = (
            (True, not options.has_explicit_genes) if stored is None else self._compare_with_refit(stored)
        )
        if is_refitted:
            data.genes = self._expression.read_genes()
            self._log(f"Each fold refits a PCA of {data.genes.shape[1]:,} genes of {self._expression.name}.")
        elif stored is not None:
            if data.n_pcs > n_dimensions:
                raise ValueError(
                    f"`n_pcs`={data.n_pcs} must be <= the number of dimensions of {key!r} ({n_dimensions})."
                )
            data.embedding = stored[:, : data.n_pcs]
        params = {
            "use_rep": None if is_refitted else key,
            "refitted": "pca" if is_refitted else "nothing",
            "n_pcs": min(data.n_pcs, data.n_cells - 1, data.genes.shape[1]) if is_refitted else data.n_pcs,
            "n_neighbors": data.n_neighbors,
            "graph_metric": data.graph_metric,
        }
        if graph and graph.n_neighbors == data.n_neighbors and not options.compared_reps:
            is_same_embedding = graph_params and matches_stored and data.n_pcs == graph_params.n_dimensions
            if (
                reason := describe_graph_mismatch(graph, graph_params)
                if graph_params and is_same_embedding
                else "is of another embedding"
            ):
                self._log(f"Your neighbour graph {reason}; graph methods build their own, as they do in the folds.")
            else:
                data.graph = graph.connectivities
                params |= {"neighbors_key": graph.key, "graph": graph.get_obsp_key("connectivities")}
        return params

    def _read_stored_embedding(self) -> Floats | None:
        """Return the selected embedding, (n_cells, n_dimensions), or `None` if a new PCA is to be fitted."""
        if self._key is None:
            return None
        if self._key == "X":
            is_masked = self._options.use_rep and self._options.has_explicit_mask
            return as_dense(self._expression.read_genes() if is_masked else self._expression.read_all_genes())
        description = f"adata.obsm[{self._key!r}]"
        matrix = check_not_constant(read_matrix(self._adata.obsm[self._key], description), description)
        return matrix if isinstance(matrix, np.ndarray) else as_dense(matrix)

    def _infer_graph_params(self, stored: Floats | None) -> GraphParams | None:
        """Infer the parameters of the user's graph on the embedding `stored`, or on a new PCA if that is `None`.

        Return `None` if no graph applies. Raise if the graph does not match and `use_rep` is unset.
        """
        graph = self._graph
        key = self._key
        if graph is None or (key in (None, "X") and self._options.has_explicit_genes):
            return None
        points = self._refit_pca(graph.n_pcs or self._data.n_pcs) if stored is None else stored
        graph_params = infer_graph_params(graph, points, apply_n_pcs=key != "X")
        if graph_params is None and self._options.use_rep is None:
            description = f"{key!r} as that is now" if key else f"a PCA of {self._expression.name}"
            raise graph.make_rebuild_error(f"does not join the nearest cells of {description}")
        return graph_params

    def _refit_pca(self, n_comps: int) -> Floats:
        self._data.genes = self._expression.unchecked_genes
        return self._data.pca.fit_transform(n_comps)

    def _compare_with_refit(self, stored: Floats) -> tuple[bool, bool]:
        """Compare the embedding `stored`, (n_cells, n_dimensions), with a new PCA of the genes.

        Return whether each fold refits a PCA, and whether the full-data embedding is equivalent to `stored`.
        """
        key = str(self._key)
        options = self._options
        n_comps = max(_MIN_COMPARED_COMPONENTS, min(stored.shape[1], max(self._data.n_pcs, _MAX_COMPARED_COMPONENTS)))
        if options.use_rep is not None or key == "X":
            reason = "as `use_rep` asks" if options.use_rep else "as in your graph"
        elif not self._expression.is_in_memory and not options.has_explicit_genes:
            reason = "as X is not in memory"
        elif options.is_restricted and pca_check.is_projection(self._adata, key):
            return True, False
        elif not pca_check.is_uncorrelated(stored):
            reason = "as it is not a plain, centred PCA of these cells"
        elif pca_check.spans_leading_components(stored, self._refit_pca(n_comps)):
            return True, True
        elif pca_check.is_concatenated_pca(stored):
            self._log.warn(
                f"{key!r} stacks the PCAs of separate samples, whose axes differ, so this run fits a new one. "
                "Run sc.pp.pca and sc.pp.neighbors again after concatenating."
            )
            return True, False
        else:
            reason = f"as it is not a plain PCA of {self._expression.name}"
        if options.has_explicit_genes and key != "X":
            if options.use_rep is None and not self._is_corrected(stored, n_comps):
                return True, False
            if not self._uses_genes:
                raise ValueError(
                    f"`layer` and `mask_var` choose genes, but this run clusters the embedding {key!r}, {reason}. "
                    "Leave them out; or, to cluster those genes, run sc.pp.pca with them, then any batch correction "
                    "and sc.pp.neighbors, and leave `use_rep` out."
                )
        self._data.evict(create_pca_solver)
        self._log(f"The embedding {key!r} is held fixed in the folds, {reason}.")
        return False, True

    def _is_corrected(self, stored: Floats, n_comps: int) -> bool:
        """Return whether `stored` is batch-corrected, as opposed to a PCA of other genes or of a superset of cells.

        `n_comps` is the number of components of the comparison PCA.
        """
        if not is_uncorrected(self._adata, self._key):
            return True
        if not pca_check.is_centered(stored):
            return (pca_check.compute_loadings_residual(self._adata, str(self._key)) or 0) > _MIN_CORRECTED_RESIDUAL
        default_expression = ExpressionReader(
            self._adata, InputOptions().resolve_gene_defaults(self._adata, self._key), self._log
        )
        return not pca_check.spans_leading_components(
            stored, select_pca_solver(default_expression.unchecked_genes).fit_transform(n_comps)
        )
