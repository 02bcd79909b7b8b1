"""The computation of `tl.check_clusters`: border statistics, stability and a verdict for each cluster."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scloo._geometry.label_matrix import LabelMatrix
from scloo._parallel.cores import map_tasks
from scloo._resampling.fold import Dataset, Fold
from scloo._resampling.split_plan import Split, SplitPlan
from scloo._separation.batches import BatchContingency
from scloo._separation.merge_split import (
    ClusterParts,
    count_overlaps,
    find_scattered_clusters,
    merge_parts,
    split_clusters,
)
from scloo._utils.arrays import group_indices_by_label, safe_divide
from scloo._utils.constants import MIN_CLUSTER_SIZE
from scloo._utils.labels import make_cluster_names, make_names_unique
from scloo._utils.messages import RunLog
from scloo._utils.types import Array, Bools, Floats, Ints
from scloo._workflows.border_tables import (
    make_border_table,
    make_cluster_columns,
    make_pair_tester,
    make_replication_table,
)
from scloo._workflows.memory import Workload
from scloo.methods._tree import Tree
from scloo.methods._tuning import STABILITY_CUTS, TREE_RESOLUTIONS, TreeCut
from scloo.metrics._stability import compute_best_jaccard

CLUSTER_CHECK_WORKLOAD = Workload(methods={"tree": Tree()}, sizes=(), n_resolutions=len(TREE_RESOLUTIONS))
# Clusters with fewer distinct cells are "unsure", unless they hold most of a cluster of the pick.
_MIN_VERDICT_CLUSTER_SIZE = 5


@dataclass(frozen=True)
class ClusterCheckResult:
    """The in-memory output of a cluster check, before `_store` writes it to an AnnData."""

    tables: Mapping[str, pd.DataFrame]
    labels: pd.Categorical  # with the verdicts applied
    part_labels: pd.Categorical  # with only the splits applied
    part_borders: pd.DataFrame  # per split `cluster`: its largest part `a`, each other part `b`, and `is_confounded`


def run_cluster_check(
    data: Dataset, column: pd.Categorical, batches: pd.Categorical | None, plan: SplitPlan, log: RunLog
) -> ClusterCheckResult:
    """Compute the statistics and verdict of each cluster of `column`, which may have missing labels."""
    labels = column.codes.astype(np.int32)
    names = np.array(column.categories, object)
    log(f"Checking {len(names):,} clusters of {data.n_cells:,} cells, with {plan.format_description()}.")
    pair_tester = make_pair_tester(data, Tree(), batches)
    graph = pair_tester.graph
    pick_labels = Tree().cluster(Fold(data), [TreeCut(1)])[0]

    # A scattered label is no population, so it has no borders.
    is_scattered = find_scattered_clusters(graph, labels, pick_labels)
    borders = pair_tester(_select_clusters(labels, ~is_scattered))
    tables = {"borders": make_border_table(borders, list(names[~is_scattered]))}
    if batches is not None:
        tables["replication"] = make_replication_table(borders, list(names[~is_scattered]), batches.categories)
    clusters = pd.DataFrame({"cluster": names, "size": np.bincount(labels[labels >= 0])})
    clusters["stability"] = _compute_stability(data, labels, plan, log)
    clusters = clusters.join(make_cluster_columns(borders).set_axis(np.flatnonzero(~is_scattered)))

    overlaps = count_overlaps(graph, labels, pick_labels)
    is_picked = ((overlaps >= MIN_CLUSTER_SIZE) & (2 * overlaps > overlaps.sum(axis=0))).any(axis=1)
    is_judged = ~is_scattered & (is_picked | (overlaps.sum(axis=1) >= _MIN_VERDICT_CLUSTER_SIZE))
    parts = split_clusters(graph, labels, pick_labels, is_judged)
    part_names = _make_part_names(names, np.bincount(parts.clusters))
    part_batches = None if batches is None else BatchContingency.from_labels(parts.labels, batches.codes)
    groups, partners = merge_parts(graph, parts, pair_tester.threshold, part_batches)
    verdicts = _make_verdict_table(names, parts, groups, partners, is_judged)
    return ClusterCheckResult(
        tables | {"clusters": clusters.join(verdicts).assign(is_scattered=is_scattered)},
        _apply_merges(parts.labels, part_names, groups, names),
        pd.Categorical.from_codes(parts.labels, pd.Index(part_names, dtype=object)),
        _make_part_border_table(names, parts, part_names, part_batches),
    )


def _select_clusters(labels: Ints, is_selected: Bools) -> Ints:
    """Renumber the clusters in `is_selected` from 0, and label the cells of the others -1."""
    return np.append(np.where(is_selected, np.cumsum(is_selected) - 1, -1), -1).astype(np.int32)[labels]


def _make_part_names(names: Array, n_parts: Ints) -> list[str]:
    """Return the name of each part, given the number of parts per cluster. A new name never equals another name."""
    part_names: list[str] = []
    for name, count in zip(names, n_parts, strict=True):
        new_names = make_cluster_names(count, name)
        part_names += new_names if count == 1 else make_names_unique(new_names, [*names, *part_names], "'")
    return part_names


def _apply_merges(part_labels: Ints, part_names: Sequence[str], groups: Ints, names: Array) -> pd.Categorical:
    """Return the labels after joining the parts with equal `groups`. A new name equals no other, nor any of `names`."""
    codes = pd.factorize(groups)[0]
    categories: list[str] = []
    for members in group_indices_by_label(codes, codes.max() + 1):
        name = "+".join(part_names[part] for part in members)
        categories += (
            [name] if len(members) == 1 else make_names_unique([name], [*names, *part_names, *categories], "'")
        )
    return pd.Categorical.from_codes(np.append(codes, -1)[part_labels], pd.Index(categories, dtype=object))


def _make_verdict_table(
    names: Array, parts: ClusterParts, groups: Ints, partners: Ints, is_judged: Bools
) -> pd.DataFrame:
    """Return one row per cluster. `groups` and `partners` are the result of `merge_parts`.

    Clusters whose parts all merge pairwise, such as random halves of a mixed population, have the verdict "merge".
    """
    n_parts = np.bincount(parts.clusters)
    first_parts = np.cumsum(n_parts) - n_parts
    partner_clusters = np.append(parts.clusters, -1)[partners[first_parts]]
    group_sets = [frozenset(values) for values in np.split(groups, first_parts[1:])]
    for cluster in np.flatnonzero(n_parts > 1):
        matches = (
            other for other, values in enumerate(group_sets) if other != cluster and values == group_sets[cluster]
        )
        partner_clusters[cluster] = next(matches, -1)
    verdict = np.select([~is_judged, partner_clusters >= 0, n_parts > 1], ["unsure", "merge", "split"], "keep")
    smallest_sizes = np.minimum.reduceat(np.bincount(parts.labels + 1)[1:], first_parts)
    return pd.DataFrame(
        {
            "verdict": verdict.astype(object),
            "partner": np.append(names, "")[partner_clusters],
            "n_parts": n_parts,
            "smallest_part": np.where(n_parts > 1, smallest_sizes, 0),
        }
    )


def _make_part_border_table(
    names: Array, parts: ClusterParts, part_names: Sequence[str], batches: BatchContingency | None
) -> pd.DataFrame:
    """Return `ClusterCheckResult.part_borders`. `batches` has one row per part."""
    rows = [
        (names[cluster], part_names[a], part_names[b], batches is not None and batches.are_groups_confounded([a], [b]))
        for b, (cluster, a) in enumerate(zip(parts.clusters, parts.clusters.searchsorted(parts.clusters), strict=True))
        if a != b
    ]
    return pd.DataFrame(rows, columns=["cluster", "a", "b", "is_confounded"], dtype=object)


@dataclass(frozen=True)
class _StabilityJob:
    """A picklable callable that maps a `Split` to each cluster's best Jaccard index with a cluster of that fold."""

    data: Dataset
    labels: Ints

    def __call__(self, split: Split) -> Floats:
        fold = Fold(self.data, split.removed, split.name)
        fold_labels = Tree().cluster(fold, STABILITY_CUTS)
        # Unlabeled cells are excluded from both the intersection and the union.
        labels = self.labels[fold.kept]
        clusters = LabelMatrix(labels[None, labels >= 0], np.array([0, self.labels.max() + 1]))
        return compute_best_jaccard(clusters, LabelMatrix.from_labels(np.array(fold_labels)[:, labels >= 0]))


def _compute_stability(data: Dataset, labels: Ints, plan: SplitPlan, log: RunLog) -> Floats:
    """Return each cluster's best Jaccard index, averaged over the folds in which it is defined."""
    unit = "fold" if log.show_progress else None
    job = _StabilityJob(data, labels)
    with closing(map_tasks(job, plan.splits, n_cells=data.n_cells, use_threading=True, unit=unit)) as fold_results:
        best_jaccard = np.array(list(fold_results))
    return safe_divide(np.nansum(best_jaccard, axis=0), np.isfinite(best_jaccard).sum(axis=0))
