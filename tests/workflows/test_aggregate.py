import json
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from scloo._workflows.ranking.aggregation import aggregate_ranks, compute_footrule_costs
from scloo._workflows.ranking.ranked_lists import RankedLists
from scloo._workflows.ranking.schemes import compute_winner_keys
from scloo._workflows.ranking.scores import scale_measures
from support.datasets import GOLDEN_DIRECTORY

# Only full, score-weighted lists: scloo has no top-k or unweighted mode.
CASES = {
    case["name"]: case
    for case in json.loads((GOLDEN_DIRECTORY / "measures" / "rank_aggregation.json").read_text())
    if case["k"] == len(case["scores"][0]) and case["weight_mode"] != "none"
}
TWO_STAGE = json.loads((GOLDEN_DIRECTORY / "measures" / "two_stage.json").read_text())


def get_scores_and_importance(case):
    scores = np.empty(np.shape(case["weights"]))
    np.put_along_axis(scores, np.array(case["lists"]), np.array(case["weights"]), axis=1)
    return scores, np.array(case["importance"], float)


def compute_footrule_distance(order, scores, importance):
    total = 0
    for row, weight in zip(scores, importance / importance.sum(), strict=True):
        ranked = sorted(row, reverse=True)
        for position, item in enumerate(order):
            displacement = min(abs(position - index) for index, score in enumerate(ranked) if score == row[item])
            total += weight * displacement * abs(ranked[position] - row[item])
    return total


def compute_kendall_distance(order, scores, importance):
    reversals = sum(np.maximum(scores[:, later] - scores[:, earlier], 0) for earlier, later in combinations(order, 2))
    return reversals @ importance / importance.sum()


@pytest.mark.parametrize("name", CASES)
def test_footrule_matches_golden_optimum(name):
    case = CASES[name]
    positions = np.argsort(CASES[name]["lists"], axis=1)
    scores, importance = get_scores_and_importance(case)
    costs = compute_footrule_costs(scores, positions, positions, importance)
    values = [costs[order, np.arange(case["k"])].sum() for order in case["orders"]]
    np.testing.assert_allclose(values, case["footrule"], atol=1e-9)
    assert costs[linear_sum_assignment(costs)].sum() == pytest.approx(case["footrule_optimum"]["value"], abs=1e-9)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.get("kendall_optimum")])
def test_kendall_matches_golden_optimum(name):
    scores, importance = get_scores_and_importance(CASES[name])
    order = np.argsort(aggregate_ranks(scores, importance, "kendall"))
    assert compute_kendall_distance(order, scores, importance) == pytest.approx(
        CASES[name]["kendall_optimum"]["value"], abs=1e-8
    )


@pytest.mark.parametrize(
    ("distance", "objective"), [("footrule", compute_footrule_distance), ("kendall", compute_kendall_distance)]
)
@given(seed=st.integers(0, 2**32 - 1), n_items=st.integers(2, 5), decimals=st.sampled_from([1, 6]))
def test_aggregation_matches_brute_force(distance, objective, seed, n_items, decimals):
    rng = np.random.default_rng(seed)
    scores = rng.random((4, n_items)).round(decimals)
    importance = rng.integers(1, 4, 4).astype(float)
    order = np.argsort(aggregate_ranks(scores, importance, distance), kind="stable")
    best = min(objective(other, scores, importance) for other in permutations(range(n_items)))
    assert objective(order, scores, importance) == pytest.approx(best, abs=1e-8)


@pytest.mark.parametrize("distance", ["footrule", "kendall"])
def test_equal_scores_have_equal_rank(distance):
    scores = np.array([[0.2, 0.9, 0.9, 0.1], [0.5, 0.7, 0.7, 0.0]])
    assert list(aggregate_ranks(scores, np.ones(2), distance)) == [3, 1, 1, 4]


def test_scaling_clips_infinite_values():
    scaled = scale_measures(pd.DataFrame({"DI": [1, 2, 3, np.inf, np.nan], "CN": [0, 5, 10, 10, 10]}), ["DI", "CN"])
    np.testing.assert_array_equal(scaled, [[0, 1], [0.5, 0.5], [1, 0], [1, 0], [np.nan, 0]])


@pytest.mark.parametrize("run", TWO_STAGE["runs"])
def test_two_stage_ranking_matches_r_package(run):
    raw = pd.DataFrame(TWO_STAGE["raw"])
    names = TWO_STAGE["measures"]
    index = raw.iloc[:, 0]
    raw.index = pd.Index(index, dtype=object)
    scaled = scale_measures(raw, names)
    varying = [name for name in names if raw[name].nunique() > 1]
    np.testing.assert_allclose(scaled[varying], pd.DataFrame(TWO_STAGE["scaled"])[varying], atol=1e-9)
    table = pd.DataFrame({"method": raw.index.str[0], "n_clusters": raw.index.str[-1].astype(int)}, raw.index)
    lists = RankedLists(table.assign(partition=range(len(raw))), scaled, np.array(run["importance"], float), "footrule")
    order_per_size = {str(size): list(rows["candidate"]) for size, rows in lists.by_size.groupby("n_clusters")}
    assert order_per_size == run["exact_order_per_size"]
    final_order = compute_winner_keys(table, lists).sort_values(["within_size", "size"]).index
    assert list(final_order[:4]) == run["exact_final_order"]
