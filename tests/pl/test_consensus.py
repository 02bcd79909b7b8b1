import numpy as np
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list
from scipy.spatial.distance import squareform
from scipy.stats import zscore

import scloo
from support.blobs import make_cell_types


def get_leaf_order(adata, size):
    return leaves_list(adata.uns["consensus"]["trees"][f"k{size}"])


def read_heatmap(figure):
    ax = next(ax for ax in figure.axes if ax.get_xlabel())
    return [label.get_text() for label in ax.get_yticklabels()], np.asarray(ax.collections[0].get_array())


def test_matrix_strip_and_dendrogram_share_order(adata):
    adata.uns["consensus_k4_colors"] = ["#000000", "#010000", "#020000", "#030000"]
    ax = scloo.pl.consensus_matrix(adata, 4, show=False)
    order = get_leaf_order(adata, 4)
    matrix = squareform(adata.uns["consensus"]["matrices"]["k4"]) + np.eye(90)
    np.testing.assert_allclose(ax.images[0].get_array(), matrix[order][:, order])
    strip, tree, _ = ax.child_axes
    np.testing.assert_allclose(
        255 * strip.images[0].get_array()[0, :, 0], adata.obs["consensus_k4"].cat.codes.iloc[order]
    )
    links = np.array(tree.collections[0].get_segments())
    stored = adata.uns["consensus"]["trees"]["k4"]
    np.testing.assert_allclose(links[:, 1, 1], stored[:, 2])
    has_leaf_child = stored[:, 0] < 90
    np.testing.assert_allclose(
        links[has_leaf_child, 0, 0], np.argsort(order)[stored[has_leaf_child, 0].astype(int)] + 0.5
    )


def test_dendrogram_deeper_than_recursion_limit():
    adata = make_cell_types(n_per_type=1300, n_types=2, n_genes=20)
    scloo.tl.consensus_cluster(adata, sizes=2, n_resamples=2, perturbation="noise", n_matrix_cells=2400, progress=False)
    assert scloo.pl.consensus_matrix(adata, show=False).get_xlabel().startswith("2,400 of 2,600 cells in 2 clusters")
    assert read_heatmap(scloo.pl.consensus_heatmap(adata, n_genes=4, show=False))[1].shape == (4, 2400)


def test_curves_match_stored_tables(adata):
    cdfs, areas, pacs = scloo.pl.consensus_curves(adata, show=False).axes
    stored = adata.uns["consensus"]
    np.testing.assert_allclose(
        np.vstack([line.get_xydata() for line in cdfs.lines]), stored["cdf"][["consensus", "cdf"]]
    )
    assert [text.get_text() for text in cdfs.get_legend().get_texts()] == ["2", "3", "4"]
    for ax, column in ((areas, "delta_area"), (pacs, "pac")):
        np.testing.assert_allclose(ax.lines[0].get_xydata(), stored["sizes"][column].reset_index())
        assert ax.lines[1].get_xdata()[0] == 3


@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_matrix])
def test_heatmap_standardizes_and_clusters_genes(adata, storage):
    adata.X[:, 59] = 0.1
    expected = np.nan_to_num(zscore(adata.X[get_leaf_order(adata, 3), :59]))
    adata = adata[::-1].copy()
    adata.X = storage(adata.X)
    genes, values = read_heatmap(
        scloo.pl.consensus_heatmap(adata, var_names=["g0", "g10", "g1", "g11", "g59"], show=False)
    )
    assert abs(genes.index("g0") - genes.index("g1")) == abs(genes.index("g10") - genes.index("g11")) == 1
    for gene, row in zip(genes, values, strict=True):
        np.testing.assert_allclose(row, 0 if gene == "g59" else expected[:, int(gene[1:])], atol=1e-6)


def test_heatmap_selects_variable_markers_per_cluster(adata):
    adata.var["highly_variable"] = np.arange(60) % 2 == 1
    genes, _ = read_heatmap(scloo.pl.consensus_heatmap(adata, n_genes=6, show=False))
    gene_indices = sorted(int(gene[1:]) for gene in genes)
    assert [index // 10 for index in gene_indices] == [0, 0, 1, 1, 2, 2]
    assert all(index % 2 for index in gene_indices)
