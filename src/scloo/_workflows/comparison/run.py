"""Fitting and validation of the combinations of a comparison."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scloo._resampling.fold import Dataset, Fold
from scloo._separation.pairwise_separation import ClusterPairStatistics
from scloo._utils.messages import RunLog
from scloo._utils.types import Floats, Ints, Matrix
from scloo._workflows.border_validation import add_border_statistics, compute_borders
from scloo._workflows.comparison.matched_sizes import MatchedGridSelector, select_matched_sizes
from scloo._workflows.validation.candidates import Candidate, FitResult, fit_candidates
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.run import ValidationResult, run_validation
from scloo.methods._base import Method
from scloo.methods._equivalence import find_equivalent_variants
from scloo.methods._reductions import PCA
from scloo.methods._stored_embedding import StoredEmbedding
from scloo.methods._tree import Tree
from scloo.metrics._explained_variance import compute_explained_variance


class ExpressionSample(NamedTuple):
    """The logged expression `values`, (len(cells), n_genes), of the ascending cell indices `cells`."""

    values: Matrix
    cells: Ints


@dataclass
class Comparison:
    """A validation whose methods are combinations. `genes` is `None` if the input has no usable expression values."""

    data: Dataset
    config: ValidationConfig
    genes: ExpressionSample | None
    log: RunLog

    def __post_init__(self) -> None:
        # Stability has little weight in a comparison, so by default each cell is held out only once.
        plan = self.config.split_plan.allow_early_stopping()
        plan = replace(plan, splits=plan.splits[: plan.min_splits], min_splits=None)
        self.config = replace(self.config, split_plan=plan)
        data = self.data
        methods = self.config.methods
        data.shared_n_comps = max(data.n_pcs, *(method.parameters.get("n_comps") or 0 for method in methods.values()))
        data.shared_n_neighbors = max(_get_n_neighbors(data, method) for method in methods.values()) - 1
        if pair := find_equivalent_variants(data, {name: (method, None) for name, method in methods.items()}):
            raise ValueError(
                f"{pair[0]} and {pair[1]} cluster the same coordinates in the same way, so the parameter in which "
                "they differ changes nothing on these data. Remove one of the two values."
            )
        # The tree and the border tests use each candidate's own embedding. The key `None` is the run's embedding.
        self._datasets: dict[str | None, Dataset] = {
            key: replace(data, embedding=embedding, embeddings={}, n_pcs=embedding.shape[1], shared_n_neighbors=0)
            for key, embedding in data.embeddings.items()
        } or {None: data}
        self._tree_sizes = {key: _count_tree_clusters(dataset) for key, dataset in self._datasets.items()}
        grid = self.config.grid
        self._sizes = grid.sizes or select_matched_sizes(
            self._tree_sizes.values(), self.config.split_plan.min_fold_size
        )

    def fit_candidates(self, make_name: Callable[[str, str], str]) -> FitResult:
        """Cluster all cells by each combination at each matched size. `make_name` is as in `fit_candidates`."""
        config = replace(self.config, grid=replace(self.config.grid, sizes=self._sizes))
        # One cluster is a candidate wherever the tree finds no structure.
        selector = MatchedGridSelector(config, sorted({*self._sizes, min(self._tree_sizes.values())}))
        return fit_candidates(self.data, config, selector, make_name, self.log)

    def validate(self, fit: FitResult, params: Mapping[str, Any]) -> ValidationResult:
        """Validate the candidates of `fit`, and add `explained_variance` and the table `combinations`.

        `params` are the resolved input parameters.
        """
        batches = self.config.batches
        borders: dict[str, ClusterPairStatistics] = {}
        for key, dataset in (self._datasets | {None: self.data}).items():
            if candidates := [candidate for candidate in fit.candidates if _get_embedding_key(candidate.method) == key]:
                names = [candidate.name for candidate in candidates]
                borders |= dict(zip(names, compute_borders(dataset, candidates, batches), strict=True))
        result = run_validation(self.data, fit, self.config, self.log)
        result = add_border_statistics(result, [borders[candidate.name] for candidate in fit.candidates], batches)
        measures = result.tables["measures"].copy()
        measures.insert(measures.columns.get_loc("stability"), "explained_variance", self._score_labels(fit.candidates))
        tables = {"measures": measures, "combinations": self._describe_combinations(result.params["methods"], params)}
        comparison_params = {
            **dict.fromkeys(["tree_n_clusters", "target_n_clusters"], min(self._tree_sizes.values())),
            "sizes": list(self._sizes),
            "explained": "embeddings" if self.genes is None else "genes",
        }
        return replace(result, tables=result.tables | tables, params=result.params | comparison_params)

    def _score_labels(self, candidates: Sequence[Candidate]) -> Floats:
        """Return each candidate's explained variance in the genes, or without genes in the run's embedding."""
        values, cells = self.genes or (PCA().embed(Fold(self.data)), np.arange(self.data.n_cells))
        batches = self.config.batches
        labels = np.array([candidate.labels[cells] for candidate in candidates])
        return compute_explained_variance(values, labels, None if batches is None else batches.codes[cells])

    def _describe_combinations(self, names: Sequence[str], params: Mapping[str, Any]) -> pd.DataFrame:
        """Return one row per method in `names`, with its effective settings and the tree's size in its embedding.

        `use_rep` is empty for a PCA that the folds refit. `n_pcs` and `n_neighbors` are 0 where they do not apply.
        """
        rows = []
        for method in map(self.config.methods.__getitem__, names):
            key = _get_embedding_key(method)
            data = self._datasets.get(key, self.data)
            max_n_pcs = min(data.n_cells - 1, data.genes.shape[1]) if data.embedding is None else data.n_pcs
            n_pcs = min(method.parameters.get("n_comps") or data.n_pcs, max_n_pcs)
            rows.append(
                {
                    "use_rep": key or params["use_rep"] or "",
                    "n_pcs": n_pcs if "n_comps" in method.parameters else 0,
                    "n_neighbors": _get_n_neighbors(data, method),
                    "tree_n_clusters": self._tree_sizes.get(key, min(self._tree_sizes.values())),
                }
            )
        return pd.DataFrame(rows, pd.Index(names, dtype=object, name="method"))


def _count_tree_clusters(data: Dataset) -> int:
    tree = Tree()
    tree.prepare(data)
    return tree.get_tree(Fold(data)).count_clusters(1)


def _get_embedding_key(method: Method | None) -> str | None:
    """Return the key in `Dataset.embeddings` that `method` clusters, or `None` for any other input."""
    reduction = getattr(method, "reduction", None)
    return reduction.use_rep if isinstance(reduction, StoredEmbedding) else None


def _get_n_neighbors(data: Dataset, method: Method) -> int:
    """Return the `n_neighbors` of a graph method, which counts the cell itself; 0 for other methods."""
    return (method.parameters.get("n_neighbors") or data.n_neighbors) if "graph" in method.needs else 0
