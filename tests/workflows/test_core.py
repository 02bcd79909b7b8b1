from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, silhouette_score

import scloo
from scloo._resampling.fold import Dataset
from scloo._resampling.split_plan import make_split_plan
from scloo._utils.messages import RunLog
from scloo._workflows.parameter_grid import resolve_grid
from scloo._workflows.ranking import rank_candidates
from scloo._workflows.ranking.scores import resolve_measure_weights
from scloo._workflows.validation.candidates import GridSelector, fit_candidates
from scloo._workflows.validation.config import ValidationConfig
from scloo._workflows.validation.protocols import PROTOCOLS
from scloo._workflows.validation.run import run_validation
from support.runs import make_gaussians

TRUE_LABELS = np.repeat(range(3), 20)
POINTS = np.random.default_rng(0).normal(size=(60, 3)) + 20 * np.eye(3)[TRUE_LABELS]


def run_core(sizes):
    methods = {"ward": scloo.methods.Hierarchical()}
    plan = make_split_plan(len(POINTS), 1, None, 3, 0, 0, default_leave_one_out=True)
    config = ValidationConfig(
        protocol=PROTOCOLS["paper"],
        methods=methods,
        are_default_methods=False,
        split_plan=plan,
        grid=resolve_grid(sizes, None, methods.values(), (), plan.min_fold_size),
        space="embedding",
        metric=None,
        cn_neighbors=10,
        reference=None,
        groups=None,
        batches=None,
        compare={},
        parent_name=None,
    )
    data = Dataset(n_cells=len(POINTS), embedding=POINTS)
    log = RunLog(show_progress=False)
    fit = fit_candidates(data, config, GridSelector(config), "{}_{}".format, log)
    return config, run_validation(data, fit, config, log)


def test_core_validates_and_ranks_without_border_statistics():
    _, results = run_core([2, 3, 4])
    measures = results.tables["measures"]
    assert "borders" not in results.tables
    assert not {"separation", "gap"} & set(measures)
    assert adjusted_rand_score(TRUE_LABELS, results.candidates[1].labels) == 1
    assert measures.loc["ward_k3", "SW"] == pytest.approx(silhouette_score(POINTS, TRUE_LABELS))
    weights = resolve_measure_weights(measures, None, None, "importance")
    assert (
        rank_candidates({**results.tables, "params": {"tree_n_clusters": 3}}, weights, "importance", "spearman").best
        == "ward_k3"
    )


def test_default_sizes_are_recorded_without_mutating_config():
    config, results = run_core(None)
    assert config.grid.sizes == ()
    assert results.params["sizes"] == results.tables["measures"]["n_clusters"].tolist()
    assert 3 in results.params["sizes"]


@dataclass(frozen=True, kw_only=True)
class RoundRobin(scloo.methods.Method):
    """Method that assigns cells cyclically to `floor(2 * resolution)` clusters."""

    name = "round_robin"
    needs = frozenset({"embedding"})
    tuned_by = "resolution"

    def cluster(self, fold, settings):
        return [fold.kept % max(1, int(2 * resolution)) for resolution in settings]


@pytest.mark.parametrize(("grid", "tags"), [({"resolutions": [1, 2]}, ["r1", "r2"]), ({"sizes": [2, 4]}, ["k2", "k4"])])
def test_user_method_can_be_tuned_by_resolution(grid, tags):
    adata = make_gaussians([20, 20])
    scloo.tl.loo_validate(adata, RoundRobin(), n_folds=2, n_jobs=1, progress=False, **grid)
    measures = adata.uns["loo"]["measures"]
    assert measures.index.tolist() == [f"loo_round_robin_{tag}" for tag in tags]
    assert measures["n_clusters"].tolist() == [2, 4]
    assert (2 * measures["resolution"]).astype(int).tolist() == [2, 4]
