"""Exact weighted rank aggregation, with the distances of Pihur, Datta and Datta (2007).

`scores` has shape (n_lists, n_items); higher is better, and equal scores are ties. `weights` has shape (n_lists,).
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import linear_sum_assignment

from scloo._utils.types import Floats, Ints

RANK_DISTANCES = ("footrule", "kendall")
# Scores are rounded to this many decimals, so that floating-point error does not break ties.
SCORE_DECIMALS = 9
# Weight of the mean score in the assignment cost; small enough to affect only equally good orders.
_TIE_BREAK_WEIGHT = 1e-11


def compute_ranks(scores: Floats) -> Ints:
    """Rank a vector of `scores` from 1, highest first. Tied items get the minimum of their ranks."""
    scores = np.round(scores, SCORE_DECIMALS)
    return np.asarray(np.searchsorted(np.sort(-scores), -scores) + 1)


def compute_mean_scores(scores: Floats, weights: Floats) -> Floats:
    """Return each item's weighted mean score, ignoring NaN; 0 if all its scores are NaN."""
    item_weights = weights[:, None] * ~np.isnan(scores)
    return np.asarray(np.nansum(scores * item_weights, axis=0) / np.maximum(item_weights.sum(axis=0), 1e-300))


def aggregate_ranks(scores: Floats, weights: Floats, distance: str) -> Ints:
    """Return each item's rank in the order that minimizes the weighted `distance` to the lists.

    A missing score is replaced by the item's mean. Items with identical scores in all lists get the same rank.
    """
    means = compute_mean_scores(scores, weights)
    if distance == "kendall":
        # The costs of the two orders of a pair differ by the difference of its means, so sorting is optimal.
        return compute_ranks(means)
    scores = np.round(np.where(np.isnan(scores), means, scores), SCORE_DECIMALS)[weights > 0]
    first_positions = np.array([compute_ranks(row) - 1 for row in scores])
    last_positions = np.array([len(row) - compute_ranks(-row) for row in scores])
    costs = compute_footrule_costs(scores, first_positions, last_positions, weights[weights > 0])
    # Among equally good orders, rank the higher mean score first.
    positions = linear_sum_assignment(costs + _TIE_BREAK_WEIGHT * np.outer(means, np.arange(len(means))))[1]
    duplicate_index = np.unique(scores, axis=1, return_inverse=True)[1].ravel()
    min_positions = np.full(len(means), len(means))
    np.minimum.at(min_positions, duplicate_index, positions)
    return compute_ranks(-min_positions[duplicate_index].astype(np.float64))


def compute_footrule_costs(scores: Floats, first_positions: Ints, last_positions: Ints, weights: Floats) -> Floats:
    """Return the weighted Spearman footrule cost of each item at each position, with shape (n_items, n_items).

    `first_positions` and `last_positions` have the shape of `scores`. They are the inclusive, zero-based range of
    positions that an item and its ties occupy in a list.
    """
    positions = np.arange(scores.shape[1])
    costs = np.zeros((len(positions), len(positions)))
    for row, low, high, weight in zip(scores, first_positions, last_positions, weights / weights.sum(), strict=True):
        displacements = np.abs(positions - np.clip(positions, low[:, None], high[:, None]))
        costs += weight * displacements * np.abs(np.sort(row)[::-1] - row[:, None])
    return costs
