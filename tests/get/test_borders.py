import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scloo
from support.blobs import make_cell_types
from support.runs import make_gaussians

QUICK_OPTIONS = {"n_folds": 2, "n_jobs": 1, "progress": False}
STATISTIC_COLUMNS = ["a", "b", "kind", "driver", "strength", "deviations", "depth", "pvals_adj"]


def run_check(adata, column="truth", **options):
    scloo.tl.check_clusters(adata, column, report=False, **QUICK_OPTIONS | options)
    return adata


def get_markers(table):
    """Return `(cluster, marker genes)` for both sides of each border."""
    sides = [(row[side], row[f"markers_{side}"]) for _, row in table.iterrows() for side in "ab"]
    return [(name, genes.split(", ")) for name, genes in sides]


@pytest.fixture(scope="module")
def mixed_borders():
    """`left` and `right` are one population; `far` is shifted by 12 deviations, and `near` also by 3 in gene 2."""
    adata = make_gaussians([640])
    adata.obs["mine"] = np.repeat(["left", "right", "far", "near"], [120, 120, 200, 200])
    adata.X[240:, 1] += 12
    adata.X[440:, 2] += 3
    scloo.tl.loo_validate(adata, ["tree", "leiden", "pca_kmeans"], sizes=[2, 3, 8], n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    return run_check(adata, "mine")


@pytest.fixture(scope="module")
def cell_types():
    """Genes 0 to 9 mark type 0, and so on."""
    return run_check(make_cell_types())


def test_border_kinds_effect_sizes_and_pvalues(mixed_borders):
    table = scloo.get.borders(mixed_borders, "mine")
    assert list(table.columns) == [*STATISTIC_COLUMNS, "markers_a", "markers_b"]
    assert table["strength"].is_monotonic_increasing
    rows = {" ".join(sorted([row.a, row.b])): row for row in table.itertuples()}
    null_border = rows.pop("left right")
    gradient = rows.pop("far near")
    assert (null_border.kind, gradient.kind) == ("none", "gradient")
    assert min(null_border.pvals_adj, gradient.pvals_adj) > 0.05
    assert null_border.deviations < 0.5
    assert gradient.deviations == pytest.approx(3, rel=0.15)
    assert rows
    for pair, gap in rows.items():
        assert pair in ("far left", "far right")
        assert (gap.kind, gap.depth) == ("gap", pytest.approx(1, abs=0.05))
        assert gap.pvals_adj < 1e-6
        assert gap.deviations == pytest.approx(12, rel=0.15)


def test_borders_cover_all_clusters_of_each_candidate(mixed_borders):
    measures = scloo.get.measures(mixed_borders)
    for name in measures.index:
        table = scloo.get.borders(mixed_borders, name, n_markers=0)
        assert {*table["a"], *table["b"]} == set(mixed_borders.obs[name])
        assert len({frozenset(pair) for pair in zip(table["a"], table["b"], strict=True)}) == len(table)
        assert table["pvals_adj"].between(0, 1).all()
        is_far = (mixed_borders.obs["mine"].isin(["far", "near"])).groupby(
            mixed_borders.obs[name], observed=True
        ).mean() > 0.5
        is_across = is_far[table["a"]].to_numpy() != is_far[table["b"]].to_numpy()
        # A cut below the tree's level splits off a few cells, for which the gap test has no power.
        is_large = mixed_borders.obs[name].value_counts() >= 10
        is_testable = is_large[table["a"]].to_numpy() & is_large[table["b"]].to_numpy()
        assert ((table["kind"] == "gap") == is_across)[is_testable | ~is_across].all(), name
        assert measures.loc[name, "supported"]


def test_pick_without_gap_is_unsupported():
    adata = make_gaussians([100, 100])
    adata.obs["mine"] = adata.X[:, -1] > 0
    scloo.tl.loo_validate(adata, "tree", compare="mine", n_reseeds=0, **QUICK_OPTIONS)
    with pytest.warns(UserWarning, match="no gap"):
        scloo.tl.rank_methods(adata, pick="mine", report=False)
    assert not adata.uns["loo"]["supported"]
    assert "gap" not in set(scloo.get.borders(adata)["kind"])


def test_candidate_defaults_to_pick(mixed_borders):
    best = mixed_borders.uns["loo"]["best"]
    for name in (best, best.removeprefix("loo_"), "loo_best"):
        pd.testing.assert_frame_equal(scloo.get.borders(mixed_borders, name), scloo.get.borders(mixed_borders))


@pytest.mark.parametrize("n_markers", [1, 10])
def test_markers_match_cell_types(cell_types, n_markers):
    sides = get_markers(scloo.get.borders(cell_types, "truth", n_markers=n_markers))
    assert {name for name, _ in sides} == {"0", "1", "2"}
    for name, genes in sides:
        assert len(set(genes)) == n_markers
        assert {int(gene[1:]) // 10 for gene in genes} == {int(name)}


def test_markers_are_upregulated(mixed_borders):
    row = scloo.get.borders(mixed_borders, "mine", n_markers=1).query("kind == 'gradient'").iloc[0]
    by_side = {row["a"]: row["markers_a"], row["b"]: row["markers_b"]}
    assert by_side["near"] == "g2" != by_side["far"]


def test_markers_use_layer_and_gene_symbols(cell_types):
    adata = cell_types.copy()
    adata.layers["reversed"] = sparse.csr_matrix(adata.layers["counts"][:, ::-1])
    adata.var["symbol"] = [f"S{gene}" for gene in range(60)]
    for name, genes in get_markers(scloo.get.borders(adata, "truth", layer="reversed", gene_symbols="symbol")):
        assert {(gene[0], 5 - int(gene[1:]) // 10) for gene in genes} == {("S", int(name))}


def test_markers_default_to_layer_of_run(cell_types):
    adata = make_cell_types()
    adata.layers["logged"] = adata.X
    adata.X = np.zeros_like(adata.X)
    run_check(adata, layer="logged")
    pd.testing.assert_frame_equal(scloo.get.borders(adata, "truth"), scloo.get.borders(cell_types, "truth"))


def test_embedding_only_input_omits_markers(mixed_borders):
    adata = run_check(
        anndata.AnnData(obs=mixed_borders.obs[["mine"]].copy(), obsm={"X_latent": mixed_borders.X}), "mine"
    )
    table = scloo.get.borders(adata, "mine")
    assert table["kind"].tolist() == scloo.get.borders(mixed_borders, "mine", n_markers=0)["kind"].tolist()
    assert list(table.columns) == STATISTIC_COLUMNS


def test_borders_use_current_names(cell_types):
    adata = cell_types.copy()
    names = {"0": "T", "1": "B", "2": "NK"}
    adata.obs["truth"] = adata.obs["truth"].cat.rename_categories(names)
    expected = scloo.get.borders(cell_types, "truth").replace(names)
    assert scloo.get.borders(adata, "truth").to_dict() == expected.to_dict()


def test_borders_returns_copy(cell_types):
    table = scloo.get.borders(cell_types, "truth")
    table.loc[:, "kind"] = "none"
    assert set(scloo.get.borders(cell_types, "truth")["kind"]) == {"gap"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"candidate": "tree_k99"}, "tree_k99"),
        ({"candidate": "truth"}, "check_clusters"),
        ({"n_markers": -1}, "n_markers"),
        ({"layer": "absent"}, "absent"),
        ({"gene_symbols": "absent"}, "gene_symbols"),
        ({"key": "absent"}, "loo_validate"),
    ],
)
def test_invalid_argument_raises(mixed_borders, arguments, message):
    with pytest.raises(ValueError, match=message):
        scloo.get.borders(mixed_borders, **arguments)
