import numpy as np
import pytest
import scanpy as sc
from matplotlib.colors import to_hex

import scloo
from support.blobs import make_cell_types, make_labeled_adata


def get_line_data(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def get_header_text(figure):
    return " ".join(text.get_text().replace("\n", " ") for text in figure.texts)


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize("scheme", ["importance", "winners"])
def test_scores_mark_best_and_alternatives(adata, scheme):
    scloo.tl.rank_methods(adata, scheme=scheme, report=False)
    figure = scloo.pl.summary(adata, show=False)
    ranking = adata.uns["loo"]["ranking"]
    lines = get_line_data(figure.axes[-1])
    points = ranking["candidates"][["n_clusters", "score"]]
    np.testing.assert_allclose(lines["pca_ward"], points.loc[[f"loo_pca_ward_k{k}" for k in (2, 3, 4, 6)]])
    np.testing.assert_allclose(lines["pick"], points[:1])
    for level in ("coarser", "finer"):
        np.testing.assert_allclose(lines[level], points.loc[[ranking[level]]])
    for role in ("pick", "coarser", "finer"):
        assert figure.axes[-1].viewLim.contains(*lines[role][0])
    assert get_header_text(figure).startswith(f"Pick: {adata.uns['loo']['best']} (3 clusters) Coarser: ")
    assert "Stability: 1.00" in get_header_text(figure)


@pytest.mark.filterwarnings("ignore:There is no evidence")
def test_bars_aligned_with_tree_leaves(adata):
    scloo.tl.rank_methods(adata, pick="pca_ward_k6", report=False)
    _, tree, bars, _ = scloo.pl.summary(adata, show=False).axes
    stability = scloo.get.clusters(adata)["stability"]
    assert stability.nunique() > 3
    assert sorted(get_row_labels(tree)) == list(stability.index)
    np.testing.assert_allclose([bar.get_width() for bar in bars.patches], stability[get_row_labels(tree)])
    np.testing.assert_allclose([bar.get_center()[1] for bar in bars.patches], tree.get_yticks(), atol=1e-9)
    assert bars.get_ylim() == tree.get_ylim()


@pytest.mark.parametrize("palette", [None, ["#111111", "#ff0000", "#00ffff"]])
def test_colors_match_scanpy(adata, palette):
    if palette:
        adata.uns["loo_best_colors"] = palette
    cells, tree, bars, _ = scloo.pl.summary(adata, show=False).axes
    sc.pl.umap(adata, color="loo_best", show=False)
    colors = [to_hex(color) for color in adata.uns["loo_best_colors"]]
    assert [to_hex(bar.get_facecolor()) for bar in bars.patches] == [colors[int(name)] for name in get_row_labels(tree)]
    collection = cells.collections[0]
    color_by_point = dict(
        zip(map(tuple, collection.get_offsets().tolist()), map(to_hex, collection.get_facecolors()), strict=True)
    )
    assert [color_by_point[tuple(point)] for point in adata.obsm["X_umap"]] == [
        colors[i] for i in adata.obs["loo_best"].cat.codes
    ]
    assert len(cells.texts) == 3
    for label in cells.texts:
        members = adata.obsm["X_umap"][adata.obs["loo_best"] == label.get_text()]
        np.testing.assert_allclose(label.get_position(), np.median(members, axis=0))


def test_balanced_panel_stacks_weighted_measures_at_tree_size(adata):
    ax = scloo.pl.summary(adata, show=False).axes[-1]
    expected = scloo.get.ranking(adata).query("n_clusters == 3")
    assert get_row_labels(ax) == [f"{row.rank}. {row.Index.removeprefix('loo_')}" for row in expected.itertuples()]
    widths = {bars.get_label(): bars.datavalues for bars in ax.containers}
    np.testing.assert_allclose(sum(widths.values()), expected["score"])
    np.testing.assert_allclose(widths["APN"], 4 / 16 * scloo.get.ranking(adata, "scaled").loc[expected.index, "APN"])


@pytest.mark.filterwarnings("ignore:There is no evidence")
def test_caption_counts_the_drawn_nodes(adata):
    scloo.tl.rank_methods(adata, pick="pca_ward_k6", report=False)
    figure = scloo.pl.summary(adata, show=False)
    n_drawn_gaps = [line.get_label() for line in figure.axes[1].lines].count("gap")
    assert n_drawn_gaps == 2
    assert "Splits of the tree: 2 gaps, " in get_header_text(figure)


def test_summary_after_prune_without_embedding(adata):
    unpruned_figure = scloo.pl.summary(adata, show=False)
    scloo.tl.prune(adata)
    del adata.obsm["X_umap"]
    _, bars, scores = scloo.pl.summary(adata, show=False).axes
    assert get_row_labels(scores) == get_row_labels(unpruned_figure.axes[-1])
    assert [bar.get_width() for bar in bars.patches] == [1, 1, 1]


def test_noise_shows_banner_and_least_stable_clusters():
    adata = make_labeled_adata(np.random.default_rng(0).normal(size=(150, 20)), np.zeros(150))
    scloo.tl.loo_validate(adata, "pca_ward", sizes=35, n_folds=3, progress=False)
    with pytest.warns(UserWarning, match="no evidence"):
        scloo.tl.rank_methods(adata, report=False)
    figure = scloo.pl.summary(adata, show=False)
    assert get_header_text(figure).startswith("There is no evidence of discrete clusters")
    assert figure.texts[0].get_bbox_patch() is not None
    lowest_stabilities = np.sort(scloo.get.clusters(adata)["stability"])[:20]
    np.testing.assert_allclose([bar.get_width() for bar in figure.axes[0].patches], lowest_stabilities)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_single_candidate_with_one_cluster(render_strings):
    adata = make_cell_types(n_types=1)
    scloo.tl.loo_validate(adata, "leiden", resolutions=0.001, n_folds=2, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    figure = scloo.pl.summary(adata, show=False)
    assert "Pick: loo_leiden_r0.001 (1 cluster)" in render_strings(figure)
    assert get_header_text(figure).startswith("There is no evidence of discrete clusters")
    assert get_line_data(figure.axes[-1])["pick"].tolist() == [[1, 1]]
    assert "leiden_r0.001" in render_strings(scloo.pl.scores(adata, show=False))
    assert "leiden" in render_strings(scloo.pl.ranking(adata, show=False))
