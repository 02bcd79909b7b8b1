import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scloo
from support.runs import assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 3, "n_jobs": 1, "progress": False}
TABLES = {
    "measures": scloo.get.measures,
    "folds": scloo.get.folds,
    "ranking": scloo.get.ranking,
    "clusters": lambda adata: scloo.get.clusters(adata, n_markers=0),
    "borders": lambda adata: scloo.get.borders(adata, n_markers=0),
    "replication": scloo.get.replication,
    "verdicts": lambda adata: scloo.get.verdicts(adata, "truth", n_markers=0),
    "checked borders": lambda adata: scloo.get.borders(adata, "truth", n_markers=0),
}
FIGURES = [
    *[(name, ()) for name in ("summary", "tree", "clustree", "replication", "cluster_stability", "cell_stability")],
    *[(name, ()) for name in ("scores", "ranking", "measures")],
    *[(name, ("truth",)) for name in ("verdicts", "tree", "replication")],
]


@pytest.fixture(scope="module")
def full_data():
    adata = make_gaussians([70, 50, 13])
    adata.obs["donor"] = pd.Categorical(np.resize(["x", "y"], 133))
    adata.obsm["X_umap"] = adata.X[:, :2].copy()
    scloo.tl.loo_validate(
        adata, ["tree", "leiden"], resolutions=[0.5, 3], batch_key="donor", n_reseeds=1, **QUICK_OPTIONS
    )
    scloo.tl.rank_methods(adata, report=False)
    scloo.tl.check_clusters(adata, "truth", batch_key="donor", report=False, **QUICK_OPTIONS)
    return adata


@pytest.fixture
def subset(full_data):
    """The cells in random order, without the smallest cluster and seven cells of the largest."""
    return full_data[np.random.default_rng(0).permutation(np.arange(7, 120))].copy()


@pytest.mark.parametrize("name", TABLES)
def test_tables_describe_original_cells(full_data, subset, name):
    table = TABLES[name](subset)
    pd.testing.assert_frame_equal(table[[column for column in table if column != "size_now"]], TABLES[name](full_data))


def test_size_now_counts_remaining_cells(full_data, subset):
    for name in ("clusters", "verdicts"):
        assert TABLES[name](subset)[["size", "size_now"]].to_numpy().tolist() == [[70, 63], [50, 50], [13, 0]]
        assert "size_now" not in TABLES[name](full_data)


def test_per_cell_values_align_with_subset(full_data, subset):
    for get_values in (
        lambda adata: scloo.get.cell_stability(adata, "leiden_r3"),
        lambda adata: scloo.get.cut(adata, 5),
    ):
        assert get_values(full_data).nunique() >= 5
        pd.testing.assert_series_equal(get_values(subset), get_values(full_data)[subset.obs_names])


def test_dropped_cluster_has_no_markers(subset):
    borders = scloo.get.borders(subset, n_markers=1)
    is_dropped = (borders["a"] == "2") | (borders["b"] == "2")
    assert set(borders.loc[is_dropped, ["markers_a", "markers_b"]].to_numpy().ravel()) == {""}
    assert borders.loc[~is_dropped, ["markers_a", "markers_b"]].to_numpy().tolist() == [["g0", "g1"]]


def test_texts_state_original_and_dropped_cell_counts(full_data, subset):
    report = scloo.get.report(subset)
    assert "133 cells" in report
    assert "20 were dropped" in report
    assert len(report.splitlines()) <= 10
    assert "dropped" not in scloo.get.report(full_data)
    assert "133 cells" in scloo.get.methods_text(subset)
    assert "133 cells" in scloo.get.methods_text(subset, "truth")


@pytest.mark.parametrize(
    ("name", "arguments"), FIGURES, ids=[" ".join([name, *arguments]) for name, arguments in FIGURES]
)
def test_figures_state_dropped_cell_count(subset, name, arguments):
    figure = getattr(scloo.pl, name)(subset, *arguments, show=False).figure
    plt.close(figure)
    assert any("20 were dropped" in text.get_text() for text in figure.findobj(plt.Text))


def test_view_is_accepted_without_mutating_parent(full_data):
    before = full_data.copy()
    assert "13 were dropped" in scloo.get.report(full_data[:120])
    assert scloo.get.verdicts(full_data[:120], "truth")["size_now"].tolist() == [70, 50, 0]
    assert_deep_equal(full_data.uns, before.uns)


@pytest.mark.filterwarnings("ignore:There is no evidence")
def test_subset_can_be_reranked(full_data, subset):
    scloo.tl.rank_methods(subset, pick="leiden_r3", report=False)
    assert subset.obs["loo_best"].tolist() == full_data.obs.loc[subset.obs_names, "loo_leiden_r3"].tolist()
    assert "20 were dropped" in scloo.get.report(subset)


@pytest.mark.filterwarnings("error::UserWarning")
def test_rerun_replaces_result_without_edit_warning(subset):
    scloo.tl.loo_validate(subset, "tree", **QUICK_OPTIONS)
    scloo.tl.rank_methods(subset, report=False)
    scloo.tl.check_clusters(subset, "truth", report=False, **QUICK_OPTIONS)
    assert "dropped" not in scloo.get.report(subset)
    assert "loo_leiden_r3" not in subset.obs
    assert (
        scloo.get.clusters(subset)["size"].tolist() == scloo.get.verdicts(subset, "truth")["size"].tolist() == [63, 50]
    )


def test_scanpy_calls_raises_after_dropping(subset):
    with pytest.raises(ValueError, match="dropped"):
        scloo.get.scanpy_calls(subset, "leiden_r3")


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize("added", ["new cells", "as many as were dropped", "copies", "cells of another run"])
def test_added_cells_raise(full_data, subset, added):
    other = {"copies": subset[:5].copy(), "as many as were dropped": make_gaussians([20], seed=1)}.get(added)
    if other is None:
        other = make_gaussians([8, 7], seed=1)
        other.obs_names = "new" + other.obs_names
    if added == "cells of another run":
        scloo.tl.loo_validate(other, "tree", **QUICK_OPTIONS)
        scloo.tl.check_clusters(other, "truth", report=False, **QUICK_OPTIONS)
    concatenated = anndata.concat([subset, other], join="outer", uns_merge="first")
    for call in (scloo.get.report, scloo.get.clusters, TABLES["verdicts"], scloo.pl.tree, scloo.tl.rank_methods):
        with pytest.raises(ValueError, match="again"):
            call(concatenated)


def test_dropped_count_excludes_cells_outside_restriction(full_data):
    adata = full_data.copy()
    scloo.tl.loo_validate(adata, "tree", restrict_to=("truth", ["0", "1"]), key_added="sub", **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, key="sub", report=False)
    assert "; 7 were dropped" in scloo.get.report(adata[7:120], key="sub")


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
def test_restricted_result_and_check_round_trip_after_dropping(file_format, tmp_path):
    adata = make_gaussians([40, 30, 20])
    adata.obs["donor"] = ["a/1", "β"] * 45
    scloo.tl.loo_validate(adata, "tree", sizes=2, restrict_to=("truth", ["0", "1"]), batch_key="donor", **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    scloo.tl.check_clusters(adata, "truth", batch_key="donor", report=False, **QUICK_OPTIONS)
    adata = adata[5:].copy()
    getattr(adata, f"write_{file_format}")(tmp_path / "cells")
    loaded = getattr(anndata, f"read_{file_format}")(tmp_path / "cells")
    for get_text in (scloo.get.report, scloo.get.methods_text, lambda cells: scloo.get.cut(cells, 4).to_csv()):
        assert get_text(loaded) == get_text(adata)
    for get_table in TABLES.values():
        assert get_table(loaded).to_csv() == get_table(adata).to_csv()
