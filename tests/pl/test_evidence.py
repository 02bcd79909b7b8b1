import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex

import scloo
from support.blobs import make_cell_types
from support.runs import assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 2, "n_jobs": 1, "progress": False}
COLORS = {"A": "#111111", "B": "#ff0000", "lump": "#00ff00", "right": "#0000ff", "single": "#ffff00"}


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def get_row_labels(ax):
    return get_texts(ax.get_yticklabels())


def get_row_annotations(ax):
    """Return the annotation texts of each row, keyed by row label."""
    annotations = [text for text in ax.texts if text.xycoords == ("axes fraction", "data")]
    return {
        name: get_texts(text for text in annotations if text.xy[1] == row)
        for row, name in enumerate(get_row_labels(ax))
    }


def get_collections(ax, kind):
    return [artist for artist in ax.collections if isinstance(artist, kind)]


def convert_to_hex(pixels):
    return [to_hex(pixel) for pixel in pixels]


@pytest.fixture(scope="module")
def checked_adata():
    """Return checked data: A and B are one type, `lump` is two types, and donor z lacks `right`."""
    adata = make_cell_types(60, 4)
    adata.obs["mine"] = pd.Categorical(np.repeat(["A", "B", "lump", "right", "single"], [30, 30, 120, 59, 1]))
    adata.obs["donor"] = ["x", "y", "z"] * 60 + ["x", "x", "y"] * 20
    adata.uns["mine_colors"] = list(COLORS.values())
    for column in ("mine", "truth"):
        scloo.tl.check_clusters(adata, column, batch_key="donor", report=False, **QUICK_OPTIONS)
    return adata


def test_tree_merges_weakest_border_first(checked_adata):
    ax = scloo.pl.tree(checked_adata, "mine", show=False)
    borders = scloo.get.borders(checked_adata, "mine")
    assert sorted(get_row_labels(ax)) == list(COLORS)
    assert abs(get_row_labels(ax).index("A") - get_row_labels(ax).index("B")) == 1
    assert len(get_collections(ax, LineCollection)[0].get_segments()) == 4
    assert get_texts(ax.get_legend().get_texts()) == ["gap", "no difference"]
    gap, none = (handle.get_marker() for handle in ax.get_legend().legend_handles)
    merge_strengths = {
        marker: [line.get_xdata()[0] for line in ax.lines if line.get_marker() == marker] for marker in (gap, none)
    }
    assert len(merge_strengths[gap]) == len(merge_strengths[none]) == 2
    assert max(merge_strengths[none]) < 1 < min(merge_strengths[gap])
    assert set(merge_strengths[gap]) <= set(borders.query("kind == 'gap'")["strength"])


def test_tree_shows_sizes_and_stored_colors(checked_adata):
    ax = scloo.pl.tree(checked_adata, "mine", n_markers=0, show=False)
    assert get_row_annotations(ax) == {
        name: [str(size)] for name, size in checked_adata.obs["mine"].value_counts().items()
    }
    assert convert_to_hex(get_collections(ax, PathCollection)[0].get_facecolors()) == [
        COLORS[name] for name in get_row_labels(ax)
    ]


def test_tree_lists_cluster_markers(checked_adata):
    for name, (_, genes) in get_row_annotations(scloo.pl.tree(checked_adata, "truth", n_markers=3, show=False)).items():
        assert [int(gene[1:]) // 10 for gene in genes.split(", ")] == [int(name)] * 3


def test_tree_groups_related_clusters_without_label_overlap():
    adata = make_gaussians([8] * 60, n_genes=64, gap=14)
    adata.X[adata.obs["truth"].astype(int) % 2 == 0, -1] += 60
    scloo.tl.check_clusters(adata, "truth", report=False, **QUICK_OPTIONS)
    ax = scloo.pl.tree(adata, "truth", n_markers=0, show=False)
    assert np.count_nonzero(np.diff([int(name) % 2 for name in get_row_labels(ax)])) == 1
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert len(boxes) == 60
    assert all(box.count_overlaps(boxes) == 1 and ax.figure.bbox.contains(*box.max) for box in boxes)


def test_tree_level_agrees_with_cuts():
    adata = make_gaussians([30, 25, 20, 35, 28, 22])
    scloo.tl.loo_validate(adata, "tree", sizes=[3, 6], n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    ax = scloo.pl.tree(adata, n_markers=0, show=False)
    rows = adata.obs["loo_best"].map({name: row for row, name in enumerate(get_row_labels(ax))}).astype(int)
    node_x = np.sort([segment[1, 0] for segment in get_collections(ax, LineCollection)[0].get_segments()])
    for n_clusters, resolution in enumerate(np.sqrt(node_x[1:] * node_x[:-1]), 2):
        if node_x[n_clusters - 2] < node_x[n_clusters - 1]:
            assert scloo.get.cut(adata, resolution=resolution).nunique() == n_clusters
        # Each cluster of a cut is a block of consecutive rows.
        blocks = rows.groupby(scloo.get.cut(adata, n_clusters), observed=True).agg(["min", "max", "nunique"])
        assert (blocks["max"] - blocks["min"] + 1 == blocks["nunique"]).all()
    (cut_x,) = (line.get_xdata()[0] for line in ax.lines if line.get_label() == "coarser")
    assert len(node_x) == 5
    assert node_x[1] <= cut_x <= node_x[2]


@pytest.mark.parametrize("method", ["pca_kmeans", "pca_ward"])
def test_clustree_defaults_to_method_of_pick(adata, method):
    scloo.tl.rank_methods(adata, pick=f"{method}_k3", report=False)
    assert get_row_labels(scloo.pl.clustree(adata, show=False)) == [f"{method}_k{size}" for size in (2, 3, 4, 6)]


def test_clustree_nodes_and_edges_match_results(adata):
    ax = scloo.pl.clustree(adata, "pca_ward", show=False)
    names = [f"pca_ward_k{size}" for size in (2, 3, 4, 6)]
    assert get_row_labels(ax) == names
    points = get_collections(ax, PathCollection)[0]
    clusters = pd.concat([scloo.get.clusters(adata, name) for name in names])
    np.testing.assert_allclose(points.get_array(), clusters["stability"])
    assert points.get_clim() == (0, 1)
    np.testing.assert_array_equal(pd.Series(points.get_sizes()).rank(), clusters["size"].rank())
    name_by_coordinates = {tuple(text.get_position()): text.get_text() for text in ax.texts}
    assert [name_by_coordinates[tuple(coordinates)] for coordinates in points.get_offsets()] == list(clusters.index)
    for lines, upper, lower in zip(get_collections(ax, LineCollection), names[:-1], names[1:], strict=True):
        flows = {tuple(name_by_coordinates[tuple(end)] for end in line) for line in lines.get_segments()}
        assert flows == set(zip(adata.obs[f"loo_{upper}"], adata.obs[f"loo_{lower}"], strict=True))


def test_clustree_highlights_best_and_rejects_unknown_method(adata):
    scloo.tl.rank_methods(adata, pick="pca_kmeans_k4", report=False)
    labels = scloo.pl.clustree(adata, "pca_kmeans", show=False).get_yticklabels()
    assert get_texts(label for label in labels if label.get_fontweight() == "bold") == ["pca_kmeans_k4"]
    with pytest.raises(ValueError, match="pca_ward"):
        scloo.pl.clustree(adata, "leiden")


def test_verdicts_show_stability_size_and_partner(checked_adata):
    ax = scloo.pl.verdicts(checked_adata, "mine", show=False)
    table = scloo.get.verdicts(checked_adata, "mine")
    assert get_row_annotations(ax) == {
        "A": ["30", "merge with B"],
        "B": ["30", "merge with A"],
        "lump": ["120", "split in 2"],
        "right": ["59", "keep"],
        "single": ["1", "too few cells"],
    }
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], table["stability"])
    legend = ax.get_legend()
    label_by_color = dict(
        zip((artist.get_facecolor() for artist in legend.legend_handles), get_texts(legend.get_texts()), strict=True)
    )
    assert [label_by_color[bar.get_facecolor()] for bar in ax.patches] == ["merge", "merge", "split", "keep", "unsure"]


def test_replication_shows_fractions_and_absent_cluster(checked_adata):
    ax = scloo.pl.replication(checked_adata, "truth", show=False)
    assert get_texts(ax.get_xticklabels()) == ["x", "y", "z"]
    assert get_row_annotations(ax) == {"0": ["3 of 3"], "1": ["3 of 3"], "2": ["3 of 3"], "3": ["2 of 3"]}
    points = {artist.get_label(): artist for artist in ax.collections}
    assert list(points) == ["borne out", "absent"]
    assert get_texts(ax.get_legend().get_texts()) == ["replicated", "absent"]
    assert points["absent"].get_offsets().tolist() == [[2, 3]]
    fractions = pd.crosstab(checked_adata.obs["truth"], checked_adata.obs["donor"], normalize="columns").to_numpy()
    x, y = np.asarray(points["borne out"].get_offsets(), int).T
    assert len(x) == 11
    assert np.corrcoef(points["borne out"].get_sizes(), fractions[y, x])[0, 1] == pytest.approx(1)


@pytest.fixture(scope="module")
def independent_adata():
    """Return new cells with a fourth type, validated against labels that split the first type at random."""
    adata = make_cell_types(80)
    independent_adata = make_cell_types(50, 4, seed=1)
    adata.obs["mine $1$"] = np.repeat(["A", "B", "T $1$", "NK"], [40, 40, 80, 80])
    scloo.tl.validate_independent(adata, independent_adata, "mine $1$", report=False)
    return independent_adata


def test_independent_shows_reproduced_and_unassigned(independent_adata, render_strings):
    ax = scloo.pl.independent(independent_adata, show=False)
    assert [name.replace("\\", "") for name in get_row_labels(ax)] == ["A", "B", "NK", "T $1$"]
    legend = ax.get_legend()
    label_by_color = dict(
        zip((artist.get_facecolor() for artist in legend.legend_handles), get_texts(legend.get_texts()), strict=True)
    )
    assert [label_by_color[bar.get_facecolor()] for bar in ax.patches] == ["not reproduced"] * 2 + ["reproduced"] * 2
    assert [bar.get_width() > 1 for bar in ax.patches] == [False, False, True, True]
    counts = independent_adata.obs["independent"].value_counts()
    n_unassigned = independent_adata.obs["independent"].isna().sum()
    assert list(get_row_annotations(ax).values()) == [[str(counts[name])] for name in ["A", "B", "NK", "T $1$"]]
    assert n_unassigned >= 45
    assert {f"{n_unassigned} new cells matched no cluster", "T $1$", "mine $1$"} <= set(render_strings(ax))


@pytest.mark.parametrize(("size", "sizes"), [([4, 2], [4, 2]), ("all", [2, 3, 4])])
def test_consensus_matrix_panel_per_size(adata, size, sizes):
    panels = [ax for ax in scloo.pl.consensus_matrix(adata, size, show=False).axes if ax.images]
    for ax, n_clusters in zip(panels, sizes, strict=True):
        assert ax.get_xlabel().startswith(f"{n_clusters} clusters")
        assert ("suggested" in ax.get_xlabel()) == (n_clusters == 3)
        assert_deep_equal(
            ax.images[0].get_array(), scloo.pl.consensus_matrix(adata, n_clusters, show=False).images[0].get_array()
        )


def test_consensus_matrix_invalid_sizes_raise(adata):
    with pytest.raises(ValueError, match=r"`size` must be a single integer.*\[2, 3\]"):
        scloo.pl.consensus_matrix(adata, [2, 3], ax=plt.gca())
    with pytest.raises(ValueError, match="`size` must contain at least one"):
        scloo.pl.consensus_matrix(adata, [])


@pytest.mark.filterwarnings("ignore:No pair of cells is ambiguous")
def test_annotation_strips_aligned_with_cells():
    adata = make_gaussians([30, 20, 10])[np.random.default_rng(0).permutation(60)].copy()
    adata.obs["known"] = adata.obs["truth"].cat.remove_categories("1")
    adata.uns["known_colors"] = ["#ff0000", "#0000ff"]
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3], n_resamples=10, n_jobs=1, progress=False)
    color_by_size = {30: "#ff0000", 20: "#ffffff", 10: "#0000ff"}

    ax = scloo.pl.consensus_matrix(adata, 3, color="known", show=False)
    block_sizes = (ax.images[0].get_array() > 0.5).sum(axis=0)
    assert convert_to_hex(ax.child_axes[0].images[0].get_array()[0]) == [color_by_size[size] for size in block_sizes]
    assert get_texts(ax.get_legend().get_texts()) == ["known:", "0", "2"]

    ax = scloo.pl.consensus_tracking(adata, color="known", show=False)
    annotation_colors, _, clusters = map(convert_to_hex, ax.images[0].get_array())
    assert get_row_labels(ax) == ["known", "2", "3"]
    assert annotation_colors == [color_by_size[clusters.count(color)] for color in clusters]


def test_tracking_blocks_contiguous_with_inherited_colors(adata):
    ax = scloo.pl.consensus_tracking(adata, show=False)
    assert get_row_labels(ax) == ["2", "3", "4"]
    strips = pd.DataFrame(map(convert_to_hex, ax.images[0].get_array()), [2, 3, 4]).T
    for size, strip in strips.items():
        assert sorted(strip.value_counts()) == sorted(adata.obs[f"consensus_k{size}"].value_counts())
        assert (strip != strip.shift()).sum() == size
    assert (strips[2] == strips[3]).sum() == 60


def test_singleton_cluster_has_marker():
    adata = make_gaussians([60, 60, 1], gap=30)
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[3], n_resamples=10, n_jobs=1, progress=False)
    for draw in (scloo.pl.consensus_matrix, scloo.pl.consensus_tracking):
        figure = draw(adata, show=False).figure
        assert sum(line.get_marker() == "v" for line in figure.findobj(plt.Line2D)) == 1


@pytest.fixture(scope="module")
def mathtext_adata():
    adata = make_cell_types(20)
    adata.var_names = [f"${name}$" for name in adata.var_names]
    adata.obs["$c$"] = adata.obs["truth"].cat.rename_categories(["$a$", "_b", r"$\bad$"])
    adata.obs["donor"] = ["$x$", "$y$"] * 30
    scloo.tl.check_clusters(adata, "$c$", batch_key="donor", report=False, **QUICK_OPTIONS)
    scloo.tl.loo_validate(adata, {"$m$": "pca_ward"}, sizes=[2, 3], n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3], n_resamples=4, n_jobs=1, progress=False)
    return adata


NAMES = ["$c$", "$a$", "_b", r"$\bad$"]
CALLS = {
    "tree": ({"candidate": "$c$"}, [*NAMES, "$g"]),
    "verdicts": ({"column": "$c$"}, NAMES),
    "replication": ({"candidate": "$c$"}, [*NAMES, "$x$"]),
    "clustree": ({}, ["$m$"]),
    "consensus_matrix": ({"color": "$c$"}, NAMES),
    "consensus_tracking": ({"color": "$c$"}, NAMES),
}


@pytest.mark.parametrize("name", CALLS)
def test_names_rendered_literally_on_ax_without_mutation(mathtext_adata, render_strings, name):
    arguments, expected = CALLS[name]
    before = mathtext_adata.copy()
    ax = plt.subplots()[1]
    assert getattr(scloo.pl, name)(mathtext_adata, ax=ax, **arguments) is ax
    assert len(plt.get_fignums()) == 1
    strings = "\n".join(render_strings(ax))
    assert [text for text in expected if text not in strings] == []
    assert_deep_equal(mathtext_adata, before)
