"""Naive per-cell implementations of the measures, used as independent references."""

from itertools import permutations

import numpy as np


def find_neighbors(D):
    # Round so that mathematically equal distances compare equal.
    order = np.argsort(D.round(9), axis=1, kind="stable")
    return [[j for j in row if j != i] for i, row in enumerate(order)]


def compute_full_data_measures(D, labels, truth):
    n_cells = len(D)
    neighbors = find_neighbors(D)
    clusters = [np.flatnonzero(labels == c) for c in np.unique(labels)]
    is_same_cluster = labels[:, None] == labels
    widths = []
    for i in range(n_cells):
        co_members = [j for j in range(n_cells) if is_same_cluster[i, j] and j != i]
        a = D[i, co_members].mean() if co_members else 0
        b = min((D[i, cells].mean() for cells in clusters if i not in cells), default=np.nan)
        widths.append((b - a) / max(a, b) if co_members and max(a, b) > 1e-12 else 0)
    igp = sum(np.mean([is_same_cluster[i, neighbors[i][0]] for i in cells]) for cells in clusters)
    homogeneity = [[truth[x] == truth[y] for x, y in permutations(cells, 2)] or [0] for cells in clusters]
    with np.errstate(all="ignore"):
        dunn = D[~is_same_cluster].min() / D[is_same_cluster].max() if 1 < len(clusters) < n_cells else np.nan
    return {
        "CN": sum(
            1 / (rank + 1)
            for i in range(n_cells)
            for rank, j in enumerate(neighbors[i][:10])
            if not is_same_cluster[i, j]
        ),
        "DI": dunn,
        "SW": np.mean(widths) if len(clusters) > 1 else np.nan,
        "IGP": igp,
        "IGP_mean": igp / len(clusters),
        "BHI": np.mean([np.mean(pairs) for pairs in homogeneity]),
        "agreement": np.mean([is_same_cluster[i, neighbors[i][:10]] for i in range(n_cells)]),
        "chance": is_same_cluster.mean(),
    }


def _get_cluster_sets(labels, removed, fold_labels):
    kept = np.delete(np.arange(len(labels)), removed)
    before = {i: {j for j in kept if labels[j] == labels[i]} for i in kept}
    after = {i: set(kept[np.equal(fold_labels, label)]) for i, label in zip(kept, fold_labels, strict=True)}
    return kept, before, after


def compute_fold_measures(X, D, labels, truth, removed, fold_labels):
    kept, A, B = _get_cluster_sets(labels, removed, fold_labels)
    groups = [[i for i in kept if truth[i] == group] for group in np.unique(truth[kept])]
    pairs = [[len(A[x] & B[y]) / len(A[x]) for x, y in permutations(group, 2)] or [0] for group in groups]
    return {
        "APN": np.mean([1 - len(A[i] & B[i]) / len(A[i]) for i in kept]),
        "AD": np.mean([D[np.ix_(list(A[i]), list(B[i]))].mean() for i in kept]),
        "ADM": np.mean([np.linalg.norm(X[list(A[i])].mean(0) - X[list(B[i])].mean(0)) for i in kept]),
        "BSI": np.mean([np.mean(fractions) for fractions in pairs]),
    }


def compute_stability(labels, folds):
    clusters = {c: [] for c in np.unique(labels)}
    cells = [[] for _ in labels]
    for removed, fold_labels in folds:
        kept, A, B = _get_cluster_sets(labels, removed, fold_labels)
        jaccard = {i: len(A[i] & B[i]) / len(A[i] | B[i]) for i in kept}
        for i in kept:
            cells[i].append(jaccard[i])
        for c, values in clusters.items():
            if len(members := [i for i in kept if labels[i] == c]) >= 2:
                values.append(max(jaccard[i] for i in members))
    per_cluster = [np.mean(values or [0]) for values in clusters.values()]
    return np.mean(per_cluster), per_cluster, [np.mean(values or [np.nan]) for values in cells]
