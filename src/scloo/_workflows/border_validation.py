"""The steps of a validation that use the tree and the border tests, on top of the core in `validation`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from scloo._parallel.threads import map_threads
from scloo._resampling.fold import Dataset, Fold
from scloo._separation.pairwise_separation import ClusterPairStatistics
from scloo._utils.messages import RunLog
from scloo._utils.types import Ints
from scloo._workflows.border_tables import (
    make_border_table,
    make_cluster_columns,
    make_pair_tester,
    make_replication_table,
)
from scloo._workflows.tree_grid import select_tree
from scloo._workflows.validation.candidates import Candidate, FitResult
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.run import ValidationResult, run_validation
from scloo.methods._tree import Tree
from scloo.methods._tuning import TreeCut
from scloo.metrics._borders import compute_border_measures


def validate_with_borders(data: Dataset, fit: FitResult, config: ValidationConfig, log: RunLog) -> ValidationResult:
    """Call `run_validation`, and add the tree's number of clusters and the border statistics."""
    tree = select_tree(config.methods)
    borders = compute_borders(data, fit.candidates, config.batches, tree)
    result = run_validation(data, fit, config, log)
    tree_labels = tree.cluster(Fold(data), [TreeCut(1)])[0]
    sizes = {"tree_n_clusters": fit.tree_size, "target_n_clusters": _select_target_size(tree_labels, fit.fitted)}
    return add_border_statistics(replace(result, params=result.params | sizes), borders, config.batches)


def _select_target_size(tree_labels: Ints, candidates: Sequence[Candidate]) -> int:
    """Return the number of clusters of the candidate that is most similar to the tree; the lowest, if several are.

    Another method at the tree's own number would cut large types, as it does not find the tree's small clusters.
    """
    from sklearn.metrics import normalized_mutual_info_score

    # The tree's own level is usually a candidate, and no other can be more similar.
    if any(np.array_equal(candidate.labels, tree_labels) for candidate in candidates):
        return int(tree_labels.max()) + 1
    return min(
        (-normalized_mutual_info_score(tree_labels, candidate.labels), len(candidate.cluster_names))
        for candidate in candidates
    )[1]


def compute_borders(
    data: Dataset, candidates: Sequence[Candidate], batches: pd.Categorical | None, tree: Tree | None = None
) -> list[ClusterPairStatistics]:
    """Test the borders of each candidate on the graph that `tree` (default: `Tree()`) builds for all cells."""
    pair_tester = make_pair_tester(data, tree or Tree(), batches)
    return list(map_threads(lambda candidate: pair_tester(candidate.labels.astype(np.int32)), candidates))


def add_border_statistics(
    result: ValidationResult, borders: Sequence[ClusterPairStatistics], batches: pd.Categorical | None
) -> ValidationResult:
    """Return `result` with the tables and columns that derive from `borders`, which has one entry per candidate."""
    measures = result.tables["measures"]
    clusters = result.tables["clusters"]
    scores = {"supported": [candidate_borders.is_gap.any() for candidate_borders in borders]}
    measures = _insert_columns(measures, "chance", compute_border_measures(borders))
    last_measure = measures.columns.drop(["noise", "estimated", "partition"], errors="ignore")[-1]
    tables = result.tables | {
        "measures": _insert_columns(measures, last_measure, scores),
        "clusters": _insert_columns(
            clusters, "merge_rate", pd.concat(map(make_cluster_columns, borders), ignore_index=True)
        ),
        "borders": _stack_tables(make_border_table, result.candidates, borders),
    }
    if batches is not None:
        make_table = partial(make_replication_table, batch_names=batches.categories)
        tables["replication"] = _stack_tables(make_table, result.candidates, borders)
    return replace(result, tables=tables)


def _insert_columns(table: pd.DataFrame, after: str, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return a copy of `table` with `columns` inserted after the column named `after`."""
    table = table.copy()
    for index, (name, values) in enumerate(columns.items(), table.columns.get_loc(after) + 1):
        table.insert(index, name, values)
    return table


def _stack_tables(
    make_table: Callable[[ClusterPairStatistics, Sequence[str]], pd.DataFrame],
    candidates: Sequence[Candidate],
    borders: Sequence[ClusterPairStatistics],
) -> pd.DataFrame:
    """Concatenate `make_table(borders, cluster_names)` over the candidates, with a leading `candidate` column."""
    tables = list(map(make_table, borders, [candidate.cluster_names for candidate in candidates]))
    names = pd.Index([candidate.name for candidate in candidates], dtype=object)
    codes = np.repeat(range(len(tables)), list(map(len, tables)))
    table = pd.concat(tables, ignore_index=True)
    table.insert(0, "candidate", pd.Categorical.from_codes(codes, names))
    return table
