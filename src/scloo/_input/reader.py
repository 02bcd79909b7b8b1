"""Resolution of the input options, and reading of the inputs that the methods and measures require."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from scloo._input.embedding import EmbeddingReader
from scloo._input.expression import ExpressionReader
from scloo._input.matrices import count_bytes_in_memory, describe_layer, get_layer, get_log_base, read_matrix
from scloo._input.options import InputOptions
from scloo._input.representation import Representation, is_uncorrected, resolve_representation
from scloo._resampling.fold import Dataset
from scloo._utils.messages import RunLog
from scloo._utils.param_validation import check_count
from scloo._utils.types import Need
from scloo._workflows.memory import InputShape, MemoryRequest, Workload, reserve_resources

if TYPE_CHECKING:
    from anndata import AnnData

# `X` is assumed to be subset to variable genes if `raw` has more than this multiple of its genes.
_MAX_RAW_GENE_RATIO = 2


class InputReader:
    """Reader of a run's inputs. Construction validates options and resolves defaults, reading only a few rows."""

    def __init__(self, adata: AnnData, options: InputOptions, needs: Collection[Need], log: RunLog) -> None:
        check_count("n_pcs", options.n_pcs, optional=True)
        options.check_unused_options(needs)
        self.adata = adata
        self.options = options
        self.needs = needs
        self.log = log
        self.uses_genes = "genes" in needs or ("all_genes" in needs and not options.has_explicit_mask)
        self.uses_genes |= bool(options.compared_reps)
        self.representation = resolve_representation(adata, options, log) if "embedding" in needs else Representation()
        if self.representation.is_graph_embedding and self.representation.graph and options.layer is None:
            options = replace(options, layer=self.representation.graph.layer)
        self.expression = ExpressionReader(adata, options.resolve_gene_defaults(adata, self.representation.key), log)
        self._counts_layer = options.find_counts_layer(adata)
        if "counts" in needs and self._counts_layer is None:
            raise ValueError(
                "A method needs counts, but there is no adata.layers['counts']. Name their layer in `counts_layer`, "
                "or keep them before normalising: adata.layers['counts'] = adata.X.copy()."
            )
        self._counts = get_layer(adata, self._counts_layer, "counts_layer") if "counts" in needs else None

    @property
    def shape(self) -> InputShape:
        """The dimensions and memory size of the inputs."""
        key, graph, _ = self.representation
        expression = self.expression
        adata = self.adata
        embedding = None if key in (None, "X") else adata.obsm[key]
        if key is None:
            n_dimensions = min(Dataset.n_pcs, expression.n_genes)
        else:
            n_dimensions = adata.n_vars if key == "X" else adata.obsm[key].shape[1]
        n_dimensions = self.options.n_pcs or (graph and graph.n_pcs) or n_dimensions
        may_refit = self.options.use_rep is None and expression.is_in_memory and is_uncorrected(adata, key)
        reads_genes = self.uses_genes or may_refit or key is None
        stored_bytes = count_bytes_in_memory(expression.stored_matrix)
        return InputShape(
            n_cells=adata.n_obs,
            n_genes=expression.n_genes,
            n_dimensions=n_dimensions * max(1, len(self.options.compared_reps)),
            n_neighbors=self.options.n_neighbors or (graph.n_neighbors if graph else Dataset.n_neighbors),
            input_bytes=stored_bytes + count_bytes_in_memory(embedding),
            gene_bytes=expression.estimated_bytes if reads_genes else 0,
        )

    @contextmanager
    def open_dataset(
        self, workload: Workload, seed: int, n_jobs: int | None
    ) -> Iterator[tuple[Dataset, dict[str, Any]]]:
        """Reserve workers, then yield the dataset and the resolved parameters. Raise if memory is insufficient."""
        with reserve_resources(MemoryRequest(**vars(self.shape), **vars(workload)), n_jobs, self.log):
            yield self._read_dataset(seed)

    def _read_dataset(self, seed: int) -> tuple[Dataset, dict[str, Any]]:
        """Return a dataset with the inputs in `needs`, and the resolved parameters to store with the result."""
        adata = self.adata
        needs = self.needs
        expression = self.expression
        data = Dataset(
            n_cells=adata.n_obs,
            seed=seed,
            log_base=get_log_base(adata) or math.e,
            cut_to_variable_genes=self._is_subset_to_variable_genes(),
        )
        params = expression.params | {"allow_counts": self.options.allow_counts, "rng": seed, "log": self.log.messages}
        params["versions"] = [f"{name} {version(name)}" for name in ("scanpy", "anndata", "numpy", "numba", "igraph")]
        if "counts" in needs:
            data.counts = read_matrix(self._counts, describe_layer(self._counts_layer))
            params["counts_layer"] = self._counts_layer
        if "all_genes" in needs:
            data.all_genes = expression.read_all_genes()
        if "embedding" in needs:
            params |= EmbeddingReader(
                adata, self.options, self.representation, expression, data, self.log, self.uses_genes
            ).read()
        data.genes = expression.read_genes() if "genes" in needs or params.get("refitted") == "pca" else None
        params["n_genes"] = None if data.genes is None else data.genes.shape[1]
        if "adata" in needs:
            data.adata = adata.to_memory() if adata.isbacked else adata.copy() if adata.is_view else adata
        return data, params

    def _is_subset_to_variable_genes(self) -> bool:
        adata = self.adata
        all_variable = "highly_variable" in adata.var and bool(adata.var["highly_variable"].isin([True]).all())
        return all_variable or (adata.raw is not None and adata.raw.n_vars > _MAX_RAW_GENE_RATIO * adata.n_vars)
