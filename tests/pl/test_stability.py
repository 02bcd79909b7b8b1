import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex

import scloo
from scloo.pl._embedding import PlotEmbedding, draw_cells

OVERCLUSTERED = "loo_pca_ward_k6"


@pytest.mark.parametrize("lacks_column", [False, True])
def test_bars_show_stability_size_and_partner(adata, lacks_column):
    if lacks_column:
        adata.obs = adata.obs.drop(columns=OVERCLUSTERED)
    ax = scloo.pl.cluster_stability(adata, OVERCLUSTERED, show=False)
    clusters = scloo.get.clusters(adata, OVERCLUSTERED)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], clusters["stability"])
    assert [label.get_text() for label in ax.get_yticklabels()] == list(clusters.index)
    notes = [text.get_text() for text in ax.texts]
    assert [int(note.split()[0]) for note in notes] == list(clusters["size"])
    max_merge_index = clusters["merge_rate"].argmax()
    assert f"merges with {clusters['merges_into'].iloc[max_merge_index]}" in notes[max_merge_index]


def test_bars_for_compared_labels(adata):
    adata.obs["noise"] = np.where(np.arange(90) < 30, "type", np.where(np.arange(90) % 2, "odd", "even"))
    scloo.tl.loo_validate(adata, "pca_ward", sizes=3, n_folds=4, compare="noise", progress=False)
    ax = scloo.pl.cluster_stability(adata, "noise", show=False)
    widths = {label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)}
    assert widths == pytest.approx({"type": 1, "odd": 1 / 3, "even": 1 / 3}, abs=0.08)


def test_bars_use_stored_colors(adata):
    adata.uns[f"{OVERCLUSTERED}_colors"] = colors = [f"#00000{i}" for i in range(6)]
    adata.obs[OVERCLUSTERED] = adata.obs[OVERCLUSTERED].cat.reorder_categories(list("543210"))
    ax = scloo.pl.cluster_stability(adata, OVERCLUSTERED, show=False)
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches] == colors[::-1]


def test_cell_stability_aligned_after_reordering(adata):
    adata = adata[::-1].copy()
    collection = scloo.pl.cell_stability(adata, OVERCLUSTERED, show=False).collections[0]
    value_by_point = dict(
        zip(map(tuple, collection.get_offsets().tolist()), collection.get_array().filled(np.nan), strict=True)
    )
    np.testing.assert_allclose(
        [value_by_point[tuple(point)] for point in adata.obsm["X_umap"]], scloo.get.cell_stability(adata, OVERCLUSTERED)
    )
    assert collection.get_clim() == (0, 1)


def test_cell_stability_requires_embedding(adata):
    del adata.obsm["X_umap"]
    with pytest.raises(ValueError, match=r"sc\.tl\.umap"):
        scloo.pl.cell_stability(adata, show=False)


def test_downsampling_keeps_outliers_and_proportions():
    points = np.random.default_rng(0).normal(size=(300_000, 2))
    points[0] = 8
    points[1] = np.nan
    is_late = np.arange(len(points)) >= 200_000
    collection = draw_cells(plt.gca(), PlotEmbedding("UMAP", points), is_late.astype(float), "")
    assert collection.get_rasterized()
    assert len(collection.get_offsets()) < 50_000
    assert [8, 8] in collection.get_offsets().tolist()
    assert collection.get_array().mean() == pytest.approx(1 / 3, abs=0.02)
