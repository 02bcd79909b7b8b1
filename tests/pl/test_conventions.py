"""Conventions that apply to all plots."""

from types import SimpleNamespace

import anndata
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc

import scloo
from support.blobs import make_cell_types

PLOTS = scloo.pl.__all__
SINGLE_PANEL_PLOTS = sorted(set(PLOTS) - {"consensus_curves", "consensus_heatmap", "measures", "summary"})
LONG_NAME = "CD4-positive, alpha-beta memory T cell {}"
TOOLS = {"consensus": "consensus_cluster", "independent": "validate_independent", "verdicts": "check_clusters"}


def call_plot(name, adata, **options):
    return getattr(scloo.pl, name)(adata, **({"column": "mine"} if name == "verdicts" else {}) | options)


def render_pixels(plot):
    plot.figure.canvas.draw()
    return np.array(plot.figure.canvas.buffer_rgba())


def assert_content_inside(figure):
    figure.draw_without_rendering()
    content_box = figure.get_tightbbox()
    figure_box = figure.bbox_inches.padded(0.02)
    assert figure_box.contains(*content_box.min)
    assert figure_box.contains(*content_box.max)


@pytest.mark.parametrize("name", PLOTS)
def test_plot_is_read_only_and_identical_after_reload(adata, name, tmp_path):
    adata.write_h5ad(tmp_path / "before.h5ad")
    rc_params = dict(mpl.rcParams)
    expected_pixels = render_pixels(call_plot(name, adata, show=False))
    adata.write_h5ad(tmp_path / "after.h5ad")
    assert (tmp_path / "before.h5ad").read_bytes() == (tmp_path / "after.h5ad").read_bytes()
    assert dict(mpl.rcParams) == rc_params
    reloaded = anndata.read_h5ad(tmp_path / "after.h5ad", backed="r")
    np.testing.assert_array_equal(render_pixels(call_plot(name, reloaded, show=False)), expected_pixels)
    reloaded.file.close()


@pytest.mark.parametrize("name", SINGLE_PANEL_PLOTS)
def test_ax_argument_used_without_showing(adata, name, monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("shown"))
    figure, (ax, other) = plt.subplots(1, 2)
    assert call_plot(name, adata, ax=ax) is ax
    assert ax.has_data()
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize(("autoshow", "show", "is_shown"), [(True, None, 1), (False, None, 0), (False, True, 1)])
def test_show_defaults_to_scanpy_autoshow(adata, monkeypatch, autoshow, show, is_shown):
    calls = []
    monkeypatch.setattr(plt, "show", lambda: calls.append(1))
    monkeypatch.setattr(sc, "settings", SimpleNamespace(autoshow=autoshow))
    assert (scloo.pl.ranking(adata, show=show) is None) == is_shown == len(calls)


@pytest.mark.parametrize("name", PLOTS)
def test_missing_result_error_names_tool(name):
    with pytest.raises(ValueError, match=rf"scloo\.tl\.{TOOLS.get(name.split('_')[0], 'loo_validate')}"):
        call_plot(name, make_cell_types(), show=False)
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("scores", {"size": 5}, "Choose from: 2, 3, 4, 6"),
        ("scores", {"n_top": 0}, ">= 1"),
        ("ranking", {"ax": [None]}, "one Matplotlib Axes"),
        ("measures", {"measures": "APM"}, "Did you mean"),
        ("measures", {"ax": "any"}, "holds one measure"),
        ("summary", {"basis": "X_unap"}, "Did you mean 'X_umap'"),
        ("cell_stability", {"candidate": "mine"}, "no stability per cell"),
        ("cluster_stability", {"candidate": "mien"}, "Did you mean 'mine'"),
        ("clustree", {"method": "pca_wrad"}, "Did you mean 'pca_ward'"),
        ("tree", {"candidate": "loo_pca_ward_k5"}, "not a candidate"),
        ("tree", {"n_markers": -1}, ">= 0"),
        ("tree", {"gene_symbols": "symbol"}, "`gene_symbols`"),
        ("verdicts", {"column": "mien"}, "Did you mean 'mine'"),
        ("replication", {"candidate": "loo_pca_ward_k5"}, "not a candidate"),
        ("independent", {"key": "loo"}, "validate_independent"),
        ("consensus_tracking", {"color": "trth"}, "Did you mean 'truth'"),
        ("cell_stability", {"candidate": "loo_pca_ward_k5"}, "not a candidate"),
        ("consensus_matrix", {"size": 9}, r"sizes \[2, 3, 4\]"),
        ("consensus_heatmap", {"var_names": ["G1"]}, "Did you mean 'g1'"),
        ("consensus_heatmap", {"var_names": []}, "empty"),
        ("consensus_heatmap", {"layer": "count"}, "Did you mean 'counts'"),
    ],
)
def test_invalid_arguments_raise_without_figure(adata, name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call_plot(name, adata, show=False, **arguments)
    assert not plt.get_fignums()


def test_names_not_parsed_as_mathtext(render_strings):
    adata = make_cell_types()
    method = r"_$\bad{$"
    column = "_my $x$"
    groups = [r"_$\a$", r"b\$", "$c$"]
    adata.obs[column] = adata.obs["truth"].cat.rename_categories(groups)
    adata.obsm["X_$e$"] = adata.X[:, [0, 10]]
    adata.var_names = [f"_${name}$" for name in adata.var_names]
    adata.obs["$b$"] = np.tile(["_$x$", "$y$"], 45)
    options = {"n_folds": 2, "batch_key": "$b$", "progress": False}
    scloo.tl.loo_validate(adata, {method: "pca_ward"}, sizes=[2, 5], compare=column, **options)
    scloo.tl.rank_methods(adata, measures="conventional", scheme="winners", report=False)
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=3, n_resamples=3, progress=False)

    summary_strings = set(render_strings(scloo.pl.summary(adata, basis="$e$", show=False)))
    assert {method, f"{column} (yours)", f"Pick: {column} (3 clusters)", "$e$ 1"} <= summary_strings
    assert set(groups) <= summary_strings
    assert method in render_strings(scloo.pl.measures(adata, "SW", show=False))
    assert {method, column} <= set(render_strings(scloo.pl.ranking(adata, show=False)))
    assert {"_$_bad{$_k2", column} <= set(render_strings(scloo.pl.scores(adata, show=False)))
    assert "_$g0$" in render_strings(scloo.pl.consensus_heatmap(adata, var_names="_$g0$", show=False))
    assert {column, *groups} <= set(render_strings(scloo.pl.consensus_tracking(adata, color=column, show=False)))
    assert f"Cell flow between the clusterings of {method}" in render_strings(scloo.pl.clustree(adata, show=False))

    other = adata.copy()
    scloo.tl.check_clusters(adata, column, report=False, **options)
    scloo.tl.validate_independent(adata, other, column, report=False)
    assert {column, *groups} <= set(render_strings(scloo.pl.verdicts(adata, column, show=False)))
    assert {column, *groups} <= set(render_strings(scloo.pl.independent(other, show=False)))
    assert {"_$x$", "$y$", *groups} <= set(render_strings(scloo.pl.replication(adata, show=False)))
    tree_strings = render_strings(scloo.pl.tree(adata, show=False))
    assert {column, *groups} <= set(tree_strings)
    assert sum(text.startswith("_$g") for text in tree_strings) == 3


def test_long_method_names_distinct_and_inside_figure():
    adata = make_cell_types()
    methods = {f"a method with a very long name, {i} in its middle, and a long ending": "pca_ward" for i in range(20)}
    scloo.tl.loo_validate(adata, methods, sizes=range(2, 12), n_folds=2, n_reseeds=0, progress=False, n_jobs=1)
    scloo.tl.rank_methods(adata, report=False)

    figure = scloo.pl.summary(adata, show=False)
    ax = scloo.pl.ranking(adata, show=False)
    assert len({label.get_text() for label in ax.get_yticklabels()[:-1]}) == 20
    for plot in (figure, ax, scloo.pl.scores(adata, show=False), scloo.pl.clustree(adata, show=False)):
        assert_content_inside(plot.figure)

    scloo.tl.rank_methods(adata, scheme="importance", report=False)
    figure = scloo.pl.summary(adata, show=False)
    assert len({(line.get_color(), line.get_marker()) for line in figure.axes[-1].lines[:20]}) == 20
    assert_content_inside(figure)


@pytest.mark.parametrize("name", PLOTS)
def test_content_inside_figure(adata, name):
    assert_content_inside(call_plot(name, adata, show=False).figure)


@pytest.mark.parametrize(
    "name", ["cluster_stability", "consensus_tracking", "independent", "replication", "summary", "tree", "verdicts"]
)
def test_long_cluster_names_inside_figure(adata, name, render_strings):
    for column in ("loo_best", "mine"):
        adata.obs[column] = adata.obs[column].astype("category").cat.rename_categories(LONG_NAME.format)
    if name == "independent":
        scloo.tl.validate_independent(adata.copy(), adata, "loo_best", report=False)
    plot = call_plot(name, adata, show=False, **({"color": "mine"} if name == "consensus_tracking" else {}))
    assert_content_inside(plot.figure)
    assert any("CD4-positive" in text for text in render_strings(plot))
