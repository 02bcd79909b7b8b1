"""The default call stops its folds once they are settled; any explicit design runs in full."""

from types import SimpleNamespace

import numpy as np
import pytest

import scloo
from scloo._geometry.label_matrix import LabelMatrix
from scloo._workflows.validation.convergence import FoldConvergence
from support.runs import assert_deep_equal, make_gaussians


def validate(adata, **options):
    return scloo.tl.loo_validate(adata, progress=False, copy=True, **{"n_jobs": 1} | options).uns["loo"]


def test_default_call_stops_after_each_cell_was_held_out():
    entry = validate(make_gaussians([40, 30, 30]))
    assert (entry["params"]["n_folds"], entry["params"]["n_reseeds"]) == (5, 1)
    assert (entry["measures"]["n_folds"] == 5).all()
    assert entry["folds"].query("kind == 'main'").drop_duplicates("fold")["n_removed"].sum() == 100


@pytest.mark.parametrize("options", [{"n_folds": 20}, {"methods": "tree"}, {"sizes": 3}, {"leave_out": 0.2}])
def test_explicit_design_runs_in_full(options):
    params = validate(make_gaussians([20, 20, 20]), **options)["params"]
    assert (params["n_folds"], params["n_reseeds"]) == (20, 3)


def test_stopping_point_is_independent_of_n_jobs():
    adata = make_gaussians([60, 50, 40, 12], gap=5.5)
    serial, parallel = (validate(adata, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert_deep_equal(parallel["folds"], serial["folds"])


@pytest.mark.parametrize(
    ("rival_apn", "expected"),
    [([0.3] * 5, True), ([0.1, 0.09, 0.11, 0.09, 0.12], True), ([0, 0, 0, 0, 0.9], False)],
    ids=["clear leader", "tie", "one fold decides the leader"],
)
def test_convergence_rule(rival_apn, expected):
    convergence = FoldConvergence(LabelMatrix.from_labels(np.array([[0, 0, 1, 1], [0, 1, 0, 1]])), 2)
    for apn in rival_apn:
        convergence.add_fold(SimpleNamespace(measure_values={"APN": np.array([0.1, apn])}, overlaps=()))
    assert convergence.is_settled is expected
